#include "runner/record/file_versions.h"
#include "runner/support/errors.h"
#include "runner/support/file_hash.h"
#include "runner/support/hash.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {

namespace fs = std::filesystem;

namespace {

std::string fingerprint(const fs::path& path) {
  return record::FileVersions().hash(path);
}

}  // namespace

TEST_CASE("a file's fingerprint follows its contents alone") {
  const ScratchFolder scratch;
  for (const size_t size : {1000, 17 << 20}) {
    CAPTURE(size);
    const std::string bytes(size, 'a');
    const std::string original = fingerprint(scratch.write("data", bytes));
    CHECK(fingerprint(scratch.write("copy", bytes)) == original);
    CHECK(fingerprint(scratch.write("data", bytes + 'a')) != original);
    CHECK(fingerprint(scratch.write("data", 'b' + bytes.substr(1))) != original);
    CHECK(fingerprint(scratch.write("data", bytes.substr(1) + 'b')) != original);
    std::string middle = bytes;
    middle[size / 3] = 'b';
    CHECK(fingerprint(scratch.write("data", middle)) != original);
  }
}

TEST_CASE("a folder's fingerprint follows its files, but not hidden ones or runs") {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path() / "images";
  scratch.write("images/cat/1.png", "one");
  const std::string original = fingerprint(folder);
  fs::copy(folder, scratch.path() / "copy", fs::copy_options::recursive);
  scratch.write("copy/.git/HEAD", "main");
  scratch.write("copy/runs/study/journal", "");
  scratch.write("copy/runs/study/manifest.yaml", "");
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

TEST_CASE("hashes are stored, so they stay what they are") {
  const ScratchFolder scratch;
  // stable_hash() of the size, and of zlib's CRC-32 and Adler-32.
  CHECK(hash_file(scratch.write("data", "123456789")) == stable_hash("9 cbf43926091e01de"));
}

TEST_CASE("a file is held to the version that was first seen") {
  const ScratchFolder scratch;
  const std::string path = scratch.write("data", "old");
  record::FileVersions versions;
  versions.watch(path);
  SUBCASE("replaced before it is hashed") {
    scratch.write("data", "other");
    CHECK_THROWS_AS(versions.hash(path), SetupError);
  }
  SUBCASE("touched, and then replaced") {
    versions.hash(path);
    scratch.write("data", "old");
    CHECK_FALSE(versions.has_changed(path, 1));
    scratch.write("data", "new");
    CHECK(versions.has_changed(path, 2));
  }
}

TEST_CASE_FIXTURE(ScratchRun, "a launch that dies loses no result's weights") {
  const Path data{"data.npy", scratch.path() / "data.npy"};
  const std::vector<Job> jobs{
      make_job("a", {{"x", {Value::List{{data}}}}, {"save.weights", {"last"}}})};
  const auto run_on = [&](const std::string& contents, bool ends) {
    scratch.write("data.npy", contents);
    RunStore store(directory);
    const bool runs = !store.begin(launch, jobs).jobs.empty();
    if (runs) {
      fs::create_directories(directory.weights("a").parent_path());
      replace_file(directory.weights("a"), ends ? contents : "of a lost attempt");
    }
    if (runs && ends) {
      JobOutcome outcome = done(1);
      outcome.checksums.weights = hash_file(directory.weights("a"));
      run_job(store, "a", outcome);
    }
    return runs;
  };
  CHECK(run_on("old", true));
  SUBCASE("on other inputs") {
    CHECK(run_on("new", false));
  }
  SUBCASE("and its part of the journal is lost") {
    const std::string journal = read_file(directory.journal());
    CHECK(run_on("new", false));
    scratch.write("run/journal", journal);
  }
  SUBCASE("under --rerun") {
    launch.rerun = true;
    CHECK(run_on("old", false));
    launch.rerun = false;
  }
  CHECK_FALSE(run_on("old", true));
  CHECK(read_file(directory.weights("a")) == "old");
}

TEST_CASE_FIXTURE(ScratchRun, "a job that failed is tried again on other inputs") {
  const Path data{"data.npy", scratch.write("data.npy", "old")};
  const std::vector<Job> jobs{make_job("a", {{"x", {data}}})};
  run(jobs, failed("no"));
  CHECK(run(jobs).failed == 1);
  scratch.write("data.npy", "new");
  CHECK(run(jobs).jobs == Indices{0});
}

TEST_CASE_FIXTURE(ScratchRun, "a child runs again once its parent has other weights") {
  const std::vector<Job> jobs{make_job("a"), make_job("b", {{"parent", {"a"}}})};
  JobOutcome outcome = done(1);
  outcome.checksums.weights = "1";
  run(jobs, outcome);
  launch.rerun = true;
  run({jobs.front()}, outcome);
  launch.rerun = false;
  CHECK(run(jobs).jobs.empty());
  launch.rerun = true;
  outcome.checksums.weights = "2";
  run({jobs.front()}, outcome);
  launch.rerun = false;
  CHECK(run(jobs).jobs == Indices{1});
}

}  // namespace packrun::test
