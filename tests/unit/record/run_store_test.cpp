#include <algorithm>

#include "runner/record/run_reader.h"
#include "runner/support/errors.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {

namespace fs = std::filesystem;
using doctest::Contains;

TEST_CASE_FIXTURE(ScratchRun, "files that no run of this directory wrote are not replaced") {
  SUBCASE("results") {
    const fs::path file = scratch.write("run/results.h5", "mine");
    CHECK_THROWS_WITH_AS(run({}), Contains("has no journal"), SetupError);
    CHECK_THROWS_AS(run({}), SetupError);
    CHECK(read_file(file) == "mine");
  }
  SUBCASE("a manifest") {
    const fs::path file = scratch.write("run/manifest.yaml", "mine");
    CHECK_THROWS_WITH_AS(run({}), Contains("would replace"), SetupError);
    CHECK_THROWS_AS(run({}), SetupError);
    CHECK(read_file(file) == "mine");
  }
  SUBCASE("a file where the directory should be") {
    scratch.write("run", "mine");
    CHECK_THROWS_WITH_AS(run({}), Contains("cannot make the run directory"), SetupError);
  }
}

TEST_CASE_FIXTURE(ScratchRun, "settings are written once, however many jobs and launches") {
  const auto base = std::make_shared<const Settings::Entries>(
      Settings::Entries{{"weights", {Path{"w\xff.pt", "/nowhere/w.pt"}}}, {"loss", {"mse"}}});
  const std::vector<Job> jobs{{"a", "fit", Settings({{"own", {Path{"o", "/nowhere/o"}}}}, base)},
                              {"b", "fit", Settings({{"loss", {}}}, base)}};
  run(jobs);
  const std::string first = read_file(directory.journal());
  CHECK(first.find("mse") == first.rfind("mse"));
  CHECK(column("loss") == Texts{"mse", ""});
  CHECK(column("weights") == Texts(2, "w\ufffd.pt"));

  run(jobs);
  const std::string added = read_file(directory.journal()).substr(first.size());
  CHECK(std::ranges::count(added, '\n') == 1);
  CHECK(added.find("jobs: []") == std::string::npos);
  CHECK(read_file(directory.manifest()) == launch.manifest_text);
}

TEST_CASE_FIXTURE(ScratchRun, "the journal stands in for results that are stale, damaged or gone") {
  run({make_job("a")});
  SUBCASE("stale, though copied later") {
    const std::string stale = read_file(directory.results());
    run({make_job("a"), make_job("b")});
    scratch.write("run/results.h5", stale);
    CHECK(column("id") == Texts{"a", "b"});
  }
  SUBCASE("damaged") {
    fs::resize_file(directory.results(), 1000);
    CHECK(column("id") == Texts{"a"});
  }
  SUBCASE("gone") {
    fs::remove(directory.results());
    CHECK(column("id") == Texts{"a"});
    CHECK_FALSE(fs::exists(directory.results()));
  }
}

TEST_CASE_FIXTURE(ScratchRun, "a full disk leaves the previous results, and the run can go on") {
  RunStore store(directory);
  store.begin(launch, {make_job("a")});
  store.write_results();
  const std::string before = read_file(directory.results());
  run_job(store, "a", done(1));
  store.sync();
  for (size_t room = 0; room < before.size(); room += before.size() / 40) {
    const auto write_on_full_disk = [&] {
      const FullDisk full(room);
      store.write_results();
    };
    CHECK_THROWS_WITH(write_on_full_disk(), Contains("results.h5: File too large"));
    CHECK(read_file(directory.results()) == before);
  }
  CHECK(std::distance(fs::directory_iterator(directory.root), fs::directory_iterator()) == 4);
  store.write_results();
  CHECK(texts_of(record::load_job_tables(directory.results()).jobs, "state") == Texts{"done"});
}

TEST_CASE_FIXTURE(ScratchRun, "what killed processes left is removed, and nothing else") {
  const auto leave = [&] {
    std::vector<fs::path> leftovers;
    for (const fs::path& file : {directory.results(), directory.weights("a"),
                                 directory.predictions("a"), directory.checkpoint("a")}) {
      leftovers.push_back(
          scratch.write(temporary_beside(file).lexically_relative(scratch.path()), "half"));
    }
    return leftovers;
  };
  const auto exists = [](const fs::path& file) { return fs::exists(file); };
  const std::vector<fs::path> mine{scratch.write("run/.notes.tmp", ""),
                                   scratch.write("run/draft-1-2.tmp", ""),
                                   scratch.write("run/lock.json", "")};
  std::vector<fs::path> leftovers = leave();
  {
    const RunStore store(directory);
    CHECK(std::ranges::none_of(leftovers, exists));
    leftovers = leave();
  }
  CHECK(std::ranges::none_of(leftovers, exists));
  CHECK(std::ranges::all_of(mine, exists));
}

TEST_CASE_FIXTURE(ScratchRun, "a run's journal cut at any byte is completed by the same launch") {
  const std::vector<Job> jobs{make_job("a"), make_job("b")};
  run(jobs, done(1));
  const std::string whole = read_file(directory.journal());
  const size_t end_of_a = whole.find("\"end\"}\n") + 7;
  for (size_t size = 0; size <= whole.size(); ++size) {
    // Within a line all cuts are alike, which the journal's own test shows.
    if (whole.substr(size > 1 ? size - 2 : 0, 4).find('\n') == std::string::npos && size > 0) {
      continue;
    }
    CAPTURE(size);
    scratch.write("run/journal", whole.substr(0, size));
    fs::remove(directory.results());  // which a crash leaves behind the journal, never ahead
    REQUIRE(std::ranges::count(column("state"), "running") == 0);
    run(jobs, done(2));
    REQUIRE(column("test_loss") ==
            Texts{size >= end_of_a ? "1" : "2", size == whole.size() ? "1" : "2"});
    REQUIRE(column("attempts") == Texts{"1", "1"});
  }
}

TEST_CASE_FIXTURE(ScratchRun, "a reader follows a live run, and sees nothing running after it") {
  std::optional<RunStore> store(directory);
  store->begin(launch, {make_job("a"), make_job("b")});
  record::RunReader reader(directory, record::Detail::jobs);
  store->job_started("a", {"node", 0, "cpu"});
  store->job_reached("a", {1, 5, {}});
  store->sync();
  reader.refresh();
  CHECK(reader.is_alive());
  CHECK(reader.record().launches().size() == 1);
  CHECK(reader.record().find("a")->running.value().history.empty());
  run_job(*store, "b", done(1));
  store.reset();
  reader.refresh();
  CHECK_FALSE(reader.is_alive());
  CHECK(reader.record().find("a")->state() == JobState::pending);
  CHECK(reader.record().find("b")->state() == JobState::done);
}

TEST_CASE_FIXTURE(ScratchRun, "a requeued Slurm job goes on with --rerun, and does not repeat it") {
  const std::vector<Job> jobs{make_job("a"), make_job("b"), make_job("c")};
  run(jobs);
  launch.rerun = true;
  launch.provenance = {{"slurm_job_id", "7"}, {"slurm_restart_count", ""}};
  {
    RunStore store(directory);
    store.begin(launch, jobs);
    run_job(store, "a", done(2));
    run_job(store, "b", failed("no"));
  }
  launch.provenance["slurm_restart_count"] = "1";
  CHECK(run(jobs).jobs == Indices{2});
  launch.provenance["slurm_job_id"] = "8";
  CHECK(run(jobs).jobs == Indices{0, 1, 2});
}

TEST_CASE_FIXTURE(ScratchRun, "version 1 of the journal and of results.h5 still opens") {
  const RunDirectory sample{PACKRUN_SOURCE_DIR "/tests/compatibility/record_v1"};
  scratch.write("run/journal", read_file(sample.journal()));
  for (const fs::path& source : {directory.root, sample.results()}) {
    CAPTURE(source);
    const results::Table jobs = record::load_job_tables(source).jobs;
    CHECK(texts_of(jobs, "state") == Texts{"done", "diverged", "failed", "pending"});
    CHECK(texts_of(jobs, "test_loss") == Texts{"0.25", "inf", "", ""});
    CHECK(texts_of(jobs, "batch_size") == Texts{"32", "32", "auto", "32"});
    CHECK(texts_of(jobs, "seed") == Texts{"9223372036854775807", "0", "0", "0"});
    CHECK(texts_of(jobs, "shuffle") == Texts{"true", "true", "", "true"});
    CHECK(texts_of(jobs, "attempts") == Texts{"1", "1", "2", "0"});
  }
  // Fingerprints are part of the format: the same bytes must not look changed.
  const Path data{"data.npy", scratch.write("data.npy", "sample")};
  const Backlog backlog = run({make_job("a", {{"dataset.train.x", {data}}})});
  CHECK(backlog.finished == 1);
}

}  // namespace packrun::test
