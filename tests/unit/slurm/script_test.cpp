#include "runner/slurm/script.h"

#include <doctest/doctest.h>
#include <fcntl.h>

#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::slurm {
namespace {

using namespace std::chrono_literals;

SbatchOptions chosen(const SbatchOptions& block, int64_t threads = 1,
                     const std::string& device = "auto") {
  Manifest manifest{.name = "study", .slurm = block};
  Settings& settings = manifest.jobs.emplace_back().settings;
  settings.set("threads", {threads});
  settings.set("device", {device});
  return options_for(manifest, "/runs/50%");
}

}  // namespace

TEST_CASE("what requeueing needs is added to the manifest's options") {
  CHECK(chosen({}) == SbatchOptions{{"job-name", "study"},
                                    {"open-mode", "append"},
                                    {"output", "/runs/50%%/slurm-%j.out"},
                                    {"requeue", ""},
                                    {"signal", "B:USR1@60"}});
  CHECK(chosen({{"time", "5"}}).at("signal") == "B:USR1@30");
  CHECK(chosen({{"time", "1"}}).at("signal") == "B:USR1@10");
  CHECK(chosen({{"signal", "B:USR1@300"}}).at("signal") == "B:USR1@300");
  CHECK(!chosen({{"no-requeue", ""}}).contains("requeue"));
}

TEST_CASE("what the jobs need is added, unless the manifest speaks of it") {
  CHECK(chosen({}, 4).at("cpus-per-task") == "4");
  CHECK(!chosen({{"cpus-per-gpu", "8"}}, 4).contains("cpus-per-task"));
  CHECK(chosen({}, 1, "cuda").at("gres") == "gpu:1");
  CHECK(!chosen({{"gpus-per-node", "2"}}, 1, "cuda").contains("gres"));
}

TEST_CASE("bash reads every text of a script as it was given") {
  const test::ScratchFolder scratch;
  for (const std::string text :
       {"a b", "it's", "\"$(echo no)\"", "`echo no`; exit 1", "a\nexit 1\n#", "\\", "*", "é\t!"}) {
    const auto folder = scratch.write(text + "/x", "").parent_path();
    const Script script{.options = {{"comment", text}},
                        .folder = folder,
                        .variables = {{"TEXT", text}},
                        .command = {"bash", "-c", R"(printf '%s|' "$PWD" "$TEXT" "$0")", text}};
    const ToolResult result = run_tool({"bash", scratch.write("script", script.text())}, 60s);
    CHECK(result.failure + result.errors == "");
    CHECK(result.output == folder.string() + '|' + text + '|' + text + '|');
  }
}

TEST_CASE("a tool's failure is told in its own words") {
  CHECK(run_tool({"bash", "-c", "echo out; echo why >&2; exit 3"}, 60s).failure == "why");
  CHECK(run_tool({"false"}, 60s).failure == "false failed without a message");
  CHECK(run_tool({"sleep", "600"}, 0s).failure == "sleep gave no answer in 0 s");
  CHECK(run_tool({"/no/such/tool"}, 60s).failure.starts_with("cannot start /no/such/tool"));
}

TEST_CASE("a site's wrapper script needs no #! line, but a worker is started only as it is named") {
  const test::ScratchFolder scratch;
  const std::filesystem::path wrapper = scratch.write("sbatch", "echo \"$A|$1|$2\"\n");
  std::filesystem::permissions(wrapper, std::filesystem::perms::owner_all);
  CHECK(run_tool({wrapper, "a b", "$c"}, 60s, {{"A", "1"}}).output == "1|a b|$c");
  CHECK_THROWS_AS(Subprocess({.command = {wrapper}}), SetupError);
  CHECK_THROWS_AS(Subprocess({.command = {"true"}}), SetupError);
}

TEST_CASE("a tool gets only the variables and descriptors that are meant for it") {
  CHECK(run_tool({"env"}, 60s, {{"A", "1"}, {"B", "two words"}}).output == "A=1\nB=two words");
  CHECK(variables_without({}).contains("PATH"));
  CHECK_FALSE(variables_without({"X", "PA"}).contains("PATH"));

  const FileDescriptor inheritable(::fcntl(memory_file().get(), F_DUPFD, 50));
  REQUIRE(inheritable.is_open());
  CHECK(run_tool({"test", "-e", "/proc/self/fd/2"}, 60s).failure.empty());
  CHECK_FALSE(run_tool({"test", "-e", path_of(inheritable)}, 60s).failure.empty());
}

}  // namespace packrun::slurm
