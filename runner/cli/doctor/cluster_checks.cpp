#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "runner/cli/doctor/checks.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/slurm/allocation.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun::doctor {
namespace {

using namespace std::chrono_literals;

// Keeps a rank that takes itself for the only one from starting ranks in turn.
constexpr const char* kIsRank = "PACKRUN_DOCTOR_RANK";

std::string joined(int ranks) {
  return fmt::format("joined {} ranks", ranks);
}

/// Open MPI frames its messages with lines of dashes.
std::string first_sentence(const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  while (std::getline(lines, line) &&
         std::ranges::none_of(line, [](unsigned char c) { return std::isalpha(c) != 0; })) {
  }
  return line;
}

/// Empty if they join.
std::string why_ranks_fail(const std::string& mpirun) {
  Words command{mpirun, "-n", "2"};
  if (is_open_mpi()) {
    command.insert(command.end(), {"--host", "localhost:2", "--oversubscribe"});
  }
  command.insert(command.end(), {this_program(), "doctor", "--only", "mpi"});
  Variables environment = variables_without({});
  environment[kIsRank] = "1";
  const ToolResult result = run_tool(command, 60s, environment);
  if (!result.failure.empty()) {
    return first_sentence(result.failure);
  }
  return result.output.find(joined(2)) == std::string::npos ? "each takes itself for rank 0" : "";
}

}  // namespace

Check check_mpi(const MpiWorld& world) try {
  const std::string name = mpi_version();
  if (world.size() > 1) {
    return {Verdict::ok, fmt::format("{} {}", name, joined(world.size()))};
  }
  if (!text_variable(kIsRank).empty() || slurm::current_job()) {
    return {Verdict::skipped, name + ", but this is the only rank",
            "to try several: srun --mpi=pmix --ntasks=2 packrun doctor"};
  }
  const std::string own = own_mpirun();
  const std::string mpirun = find_on_path("mpirun").value_or(own);
  const std::string failure = why_ranks_fail(mpirun);
  if (failure.empty()) {
    return {Verdict::ok, fmt::format("{} {} under {}", name, joined(2), mpirun)};
  }
  std::error_code ignored;
  const bool is_foreign = own != "mpirun" && !std::filesystem::equivalent(mpirun, own, ignored);
  return {
      Verdict::warning, fmt::format("{} cannot start two ranks of {}: {}", mpirun, name, failure),
      is_foreign ? "use " + own + ", which packrun was built with, or build it again on this MPI"
                 : "`mpirun -n 2 packrun doctor` shows the whole error; one host needs no MPI"};
} catch (const SetupError& no_mpi) {
  return {find_on_path("mpirun") ? Verdict::warning : Verdict::skipped, no_mpi.what(),
          "one host needs no MPI"};
}

Check check_slurm() try {
  if (!find_on_path("sbatch")) {
    return {Verdict::skipped, "there is no sbatch on PATH"};
  }
  for (const char* program : {"srun", "squeue", "scontrol"}) {
    if (!find_on_path(program)) {
      return {Verdict::warning, fmt::format("there is sbatch on PATH, but no {}", program),
              "add its folder to PATH, since a run needs it to start and to be requeued"};
    }
  }
  const ToolResult nodes = run_tool({"sinfo", "--noheader", "--format=%G"}, 30s);
  if (!nodes.failure.empty()) {
    return {Verdict::warning, "Slurm does not answer: " + first_sentence(nodes.failure),
            "use a login node, or set SLURM_CONF; `scontrol ping` tries the controller"};
  }
  const std::string found =
      fmt::format("{} answers, and has {}", run_tool({"sbatch", "--version"}, 30s).output,
                  nodes.output.find("gpu") != std::string::npos ? "GPUs" : "no GPUs to ask for");
  if (const std::optional<std::string> plugin = slurm::mpi_plugin()) {
    return {Verdict::ok, fmt::format("{}; ranks start with srun --mpi={}", found, *plugin)};
  }
  return {Verdict::warning,
          fmt::format("{}, but srun cannot join ranks of {}", found, mpi_version()),
          "several ranks will start with mpirun, which leaves no time to save after a SIGTERM; ask "
          "for Slurm's PMIx plugin, or set PACKRUN_LAUNCHER"};
} catch (const SetupError& no_mpi) {
  return {Verdict::warning, no_mpi.what(), "a Slurm job of one task needs no MPI"};
}

}  // namespace packrun::doctor
