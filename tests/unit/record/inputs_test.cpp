#include "runner/record/inputs.h"

#include "tests/unit/record/scratch_run.h"

namespace packrun::test {

namespace fs = std::filesystem;
using record::fingerprint;

TEST_CASE("a file's fingerprint follows its contents alone") {
  const ScratchFolder scratch;
  for (const size_t size : {1000, 5 << 20}) {
    CAPTURE(size);
    const std::string bytes(size, 'a');
    const std::string original = fingerprint(scratch.write("data", bytes));
    CHECK(fingerprint(scratch.write("copy", bytes)) == original);
    CHECK(fingerprint(scratch.write("data", bytes + 'a')) != original);
    CHECK(fingerprint(scratch.write("data", 'b' + bytes.substr(1))) != original);
    CHECK(fingerprint(scratch.write("data", bytes.substr(1) + 'b')) != original);
    std::string middle = bytes;
    middle.replace(size / 2, size / 50, size / 50, 'b');
    CHECK(fingerprint(scratch.write("data", middle)) != original);
  }
}

TEST_CASE("a folder's fingerprint follows its files, but not hidden ones") {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path() / "images";
  scratch.write("images/cat/1.png", "one");
  const std::string original = fingerprint(folder);
  fs::copy(folder, scratch.path() / "copy", fs::copy_options::recursive);
  scratch.write("copy/.git/HEAD", "main");
  CHECK(fingerprint(scratch.path() / "copy") == original);

  SUBCASE("contents") {
    scratch.write("images/cat/1.png", "two");
  }
  SUBCASE("a name") {
    fs::rename(folder / "cat", folder / "dog");
  }
  SUBCASE("another file") {
    scratch.write("images/cat/2.png", "");
  }
  CHECK(fingerprint(folder) != original);
}

TEST_CASE("every file of a small folder counts, and every size in a large one") {
  const ScratchFolder scratch;
  for (int file = 10; file < 50; ++file) {
    scratch.write("cat/" + std::to_string(file), "one");
  }
  const std::string small = fingerprint(scratch.path());
  scratch.write("cat/11", "two");
  CHECK(fingerprint(scratch.path()) != small);

  scratch.write("cat/large", std::string(5 << 20, 'a'));
  const std::string large = fingerprint(scratch.path());
  scratch.write("cat/11", "three");
  CHECK(fingerprint(scratch.path()) != large);
}

TEST_CASE_FIXTURE(ScratchRun, "a changed input keeps its results, with one warning that names it") {
  const Path data{"data.npy", scratch.write("data.npy", "old")};
  const Path other{"other.npy", scratch.write("other.npy", "same")};
  const Settings::Entries files{{"x", {Value::List{{data}}}}, {"y", {other}}};
  const std::vector<Job> jobs{make_job("a", files), make_job("b", files)};
  run(jobs);
  const Texts old_inputs = column("inputs");

  scratch.write("data.npy", "old");
  CHECK(run(jobs).warnings.empty());

  scratch.write("data.npy", "new");
  const Backlog backlog = run(jobs);
  CHECK(backlog.finished == 2);
  REQUIRE(backlog.warnings.size() == 1);
  CHECK(backlog.warnings[0].starts_with(data.resolved + " has changed since 2 finished jobs"));
  CHECK(column("inputs") == old_inputs);

  launch.rerun = true;
  CHECK(run(jobs).warnings.empty());
  CHECK(column("inputs")[0] != old_inputs[0]);
}

}  // namespace packrun::test
