#include "runner/manifest/yaml/frozen.h"

#include "runner/support/files.h"
#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

const char* const kFrozenSample = PACKRUN_SOURCE_DIR "/tests/compatibility/manifest_v1.frozen";

std::string frozen_text(const Manifest& manifest) {
  return freeze({manifest.file, manifest.text, manifest.lookups});
}

}  // namespace

TEST_CASE_FIXTURE(Project, "a frozen manifest gives the same jobs after everything has changed") {
  folder.write("a \"b\"\n/1.pt", "");
  folder.write("a \"b\"\n/2.pt", "");
  ::setenv("PACKRUN_TEST_WEIGHTS", "a \"b\"\n", 1);
  const Manifest original =
      load(with_job("sweep: {grid: {weights: {glob: '${PACKRUN_TEST_WEIGHTS}/*.pt'}}}"));
  REQUIRE(original.jobs.size() == 2);
  const auto file = folder.write("elsewhere/x.frozen", frozen_text(original));

  ::unsetenv("PACKRUN_TEST_WEIGHTS");
  folder.write("a \"b\"\n/3.pt", "");
  folder.write("study.yaml", "edited");
  const Manifest thawed = load_file(file);
  CHECK(printed(thawed) == "");
  CHECK(thawed.name == "study");
  REQUIRE(thawed.jobs.size() == 2);
  CHECK(thawed.jobs[1].id == original.jobs[1].id);
  CHECK(thawed.jobs[1].settings.get<Path>("weights").resolved == folder.path() / "a \"b\"\n/2.pt");

  std::filesystem::remove(folder.path() / "a \"b\"\n/2.pt");
  CHECK(printed(load_file(file)).find("study.yaml (as submitted):3") != std::string::npos);
}

TEST_CASE_FIXTURE(Project, "version 1 of a frozen manifest is still read and written") {
  const Manifest manifest = load_file(kFrozenSample);
  CHECK(printed(manifest) == "");
  CHECK(manifest.name == "lr \"a\"");
  CHECK(manifest.output == "/scratch/runs/a");
  CHECK(frozen_text(manifest) == read_file(kFrozenSample));
}

TEST_CASE_FIXTURE(Project, "a frozen manifest that is cut, edited or newer is refused") {
  const auto said = [&](const std::string& bytes) {
    return printed(load_file(folder.write("x.frozen", bytes)));
  };
  const std::string whole = read_file(kFrozenSample);
  for (size_t size = 0; size < whole.size(); ++size) {
    CHECK(said(whole.substr(0, size)).find("frozen manifest") != std::string::npos);
  }
  CHECK(said(whole + "name: b\n").find("edited") != std::string::npos);
  CHECK(said("packrun-frozen 2\n").find("newer packrun") != std::string::npos);
}

}  // namespace packrun::test
