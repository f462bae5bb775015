// What a second launch runs, and what it keeps.
#include "runner/record/journal.h"
#include "runner/record/record.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {
namespace {

Texts history_steps(const RunDirectory& directory) {
  record::Record replayed;
  record::read_journal(directory.journal(), [&](std::string_view json) { replayed.apply(json); });
  return texts_of(record::tabulate(replayed, directory).history, "step");
}

std::vector<Job> saving_weights(const char* which) {
  return {make_job("a", {{"save.weights", {which}}})};
}

}  // namespace

TEST_CASE_FIXTURE(ScratchRun, "a placeholder gives its row to the job that it is resolved as") {
  const auto resolve_as = [&](const char* id) {
    RunStore store(directory);
    store.begin(launch, {make_job("open"), make_job("other")});
    const bool runs = !store.resolve("open", make_job(id), "");
    if (runs) {
      run_job(store, id, done(1));
    }
    return runs;
  };
  CHECK(resolve_as("a"));
  CHECK_FALSE(resolve_as("a"));
  CHECK(column("id") == Texts{"a", "other"});
  CHECK(resolve_as("b"));
  CHECK(column("id") == Texts{"b", "other", "a"});
  CHECK(column("name") == Texts{"fit", "fit", "fit (superseded)"});

  SUBCASE("an earlier one comes back with its result") {
    CHECK_FALSE(resolve_as("a"));
    CHECK(column("id") == Texts{"a", "other", "b"});
    CHECK(column("name") == Texts{"fit", "fit", "fit (superseded)"});
  }
  SUBCASE("the stand-in leaves the manifest") {
    run({make_job("other")});
    CHECK(column("name") == Texts{"fit", "fit (superseded)", "fit (superseded)"});
  }
  SUBCASE("a rerun that Slurm requeues before the winner is known still reruns it") {
    launch.rerun = true;
    launch.provenance = {{"slurm_job_id", "7"}, {"slurm_restart_count", "0"}};
    {
      RunStore store(directory);
      store.begin(launch, {make_job("open"), make_job("other")});
      store.reopen("open");
    }
    CHECK(column("state") == Texts{"pending", "pending", "done", "done"});
    launch.provenance["slurm_restart_count"] = "1";
    CHECK(resolve_as("b"));
    CHECK_FALSE(resolve_as("b"));
  }
}

TEST_CASE_FIXTURE(ScratchRun, "jobs that ended run again only when asked") {
  const std::vector<Job> jobs{make_job("a"), make_job("b"), make_job("c"), make_job("d")};
  {
    RunStore store(directory);
    CHECK(store.begin(launch, jobs).jobs == Indices{0, 1, 2, 3});
    run_job(store, "a", done(1));
    run_job(store, "b", {JobState::diverged});
    run_job(store, "c", failed("no"));
  }
  SUBCASE("by default") {
    const Backlog backlog = run(jobs);
    CHECK(backlog.jobs == Indices{3});
    CHECK(backlog.finished == 2);
    CHECK(backlog.failed == 1);
    CHECK(column("state") == Texts{"done", "diverged", "failed", "done"});
  }
  SUBCASE("retrying failures") {
    launch.retry_failed = true;
    CHECK(run(jobs).jobs == Indices{2, 3});
    CHECK(column("attempts") == Texts{"1", "1", "2", "1"});
    CHECK(column("error") == Texts(4));
  }
  SUBCASE("a retry that is interrupted is resumed without the flag") {
    RunStore(directory).begin({.retry_failed = true}, jobs);
    CHECK(run(jobs).jobs == Indices{2, 3});
  }
  SUBCASE("rerunning") {
    launch.rerun = true;
    CHECK(run(jobs).jobs == Indices{0, 1, 2, 3});
  }
}

TEST_CASE_FIXTURE(ScratchRun, "a start that is returned or lost leaves no attempt and no history") {
  const std::vector<Job> jobs{make_job("a"), make_job("b")};
  {
    RunStore store(directory);
    store.begin(launch, jobs);
    for (const Job& job : jobs) {
      store.job_started(job.id, {"node", 1, "cuda:0"});
      store.job_reached(job.id, {1, 5, {}});
    }
    store.job_returned("b", "");
    store.sync();
    CHECK(column("state") == Texts{"running", "pending"});
    CHECK(column("host") == Texts{"node", ""});
  }
  CHECK(column("state") == Texts{"pending", "pending"});
  CHECK(history_steps(directory) == Texts{"5"});

  CHECK(RunStore(directory).begin(launch, jobs).jobs == Indices{0, 1});
  CHECK(column("state") == Texts{"pending", "pending"});
  CHECK(column("attempts") == Texts{"0", "0"});
  CHECK(history_steps(directory).empty());
}

TEST_CASE_FIXTURE(ScratchRun, "a job that runs again keeps its result until it has a new one") {
  const std::vector<Job> jobs{make_job("a")};
  launch.rerun = true;
  const auto attempt = [&](int64_t step, std::optional<double> loss) {
    RunStore store(directory);
    store.begin(launch, jobs);
    store.job_started("a", {"node", 0, "cpu"});
    store.job_reached("a", {1, step, {}});
    if (loss) {
      store.job_ended("a", done(*loss), 0);
    }
    store.write_results();
  };
  attempt(1, 0.25);
  attempt(2, std::nullopt);
  CHECK(column("state") == Texts{"done"});
  CHECK(column("test_loss") == Texts{"0.25"});
  CHECK(history_steps(directory) == Texts{"1"});
  attempt(3, 0.5);
  CHECK(column("test_loss") == Texts{"0.5"});
  CHECK(history_steps(directory) == Texts{"3"});
}

TEST_CASE_FIXTURE(ScratchRun, "of the jobs that leave the manifest, finished ones stay") {
  {
    RunStore store(directory);
    store.begin(launch, {make_job("a"), make_job("b"), make_job("c"), make_job("d")});
    run_job(store, "a", done(1));
    run_job(store, "b", failed("no"));
  }
  Job renamed = make_job("d");
  renamed.name = "new name";
  run({make_job("e"), renamed});
  CHECK(column("id") == Texts{"e", "d", "a"});
  CHECK(column("name") == Texts{"fit", "new name", "fit"});
  CHECK(run({make_job("a")}).finished == 1);
}

TEST_CASE_FIXTURE(ScratchRun, "a finished job runs again for weights that it lacks") {
  run(saving_weights("none"));
  save_tensor(directory.weights("a"));
  CHECK(run(saving_weights("last")).jobs == Indices{0});
  CHECK(run(saving_weights("last")).finished == 1);
  CHECK(run(saving_weights("none")).finished == 1);

  SUBCASE("saved the other way") {
    CHECK(run(saving_weights("best")).jobs == Indices{0});
  }
  SUBCASE("deleted") {
    std::filesystem::remove(directory.weights("a"));
    CHECK(run(saving_weights("last")).jobs == Indices{0});
  }
  SUBCASE("but not after an attempt for the other kind was lost") {
    RunStore(directory).begin(launch, saving_weights("best"));
    CHECK(run(saving_weights("last")).finished == 1);
  }
  SUBCASE("but not after it ran again for its predictions") {
    CHECK(run({make_job("a", {{"save.predictions", {true}}})}).jobs == Indices{0});
    CHECK(run(saving_weights("last")).finished == 1);
  }
}

TEST_CASE_FIXTURE(ScratchRun, "a finished job runs again for predictions that it lacks") {
  const std::vector<Job> jobs{make_job("a", {{"save.predictions", {true}}})};
  run(jobs);
  CHECK(run(jobs).jobs == Indices{0});
  save_tensor(directory.predictions("a"));
  CHECK(run(jobs).finished == 1);
  std::filesystem::resize_file(directory.predictions("a"), 10);
  CHECK(run(jobs).jobs == Indices{0});
}

TEST_CASE_FIXTURE(ScratchRun, "a job that diverged before it could save is not run for ever") {
  run(saving_weights("last"), {JobState::diverged});
  CHECK(run(saving_weights("last")).finished == 1);
}

TEST_CASE_FIXTURE(ScratchRun, "a run whose journal is cut at any line resumes to the same table") {
  const std::vector<Job> jobs{make_job("a", {{"seed", {int64_t{1}}}}), make_job("b")};
  run(jobs);
  const std::string whole = read_file(directory.journal());
  for (size_t end = whole.find('\n'); end != std::string::npos; end = whole.find('\n', end + 1)) {
    CAPTURE(end);
    scratch.write("run/journal", whole.substr(0, end));
    std::filesystem::remove(directory.results());
    run(jobs);
    CHECK(column("state") == Texts{"done", "done"});
    CHECK(column("attempts") == Texts{"1", "1"});
    CHECK(column("seed") == Texts{"1", ""});
  }
}

}  // namespace packrun::test
