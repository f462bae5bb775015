#include <cmath>

#include "runner/views/status/run_status.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {
namespace {

struct WatchedRun : ScratchRun {
  std::vector<Job> jobs;

  WatchedRun() {
    for (const std::string id : {"a", "b", "c", "d", "e"}) {
      jobs.push_back(make_job(id, {{"seed", {static_cast<int64_t>(jobs.size())}}}));
    }
  }

  views::RunStatus status() const {
    return views::status_of(record::RunReader(directory, record::Detail::jobs));
  }
};

}  // namespace

TEST_CASE_FIXTURE(WatchedRun, "the best jobs have a result and a number") {
  RunStore store(directory);
  store.begin(launch, jobs);
  run_job(store, "a", done(NAN));
  run_job(store, "b", done(2));
  run_job(store, "c", {JobState::diverged, "", 1, 1, {{"test_loss", 0}}});
  run_job(store, "d", done(1));
  store.sync();
  const std::vector<views::RankedJob> best = status().standing.best;
  REQUIRE(best.size() == 2);
  CHECK(best[0].job.label == "fit seed=3");
  CHECK(best[0].value == 1);
  CHECK(best[1].job.id == "b");
}

TEST_CASE_FIXTURE(WatchedRun, "failures are grouped by cause") {
  RunStore store(directory);
  store.begin(launch, jobs);
  run_job(store, "a", failed("cannot allocate 12 bytes"));
  run_job(store, "b", failed("cannot allocate 4096 bytes"));
  run_job(store, "c", failed("no such layer"));
  store.sync();
  const std::vector<views::Failure> failures = status().standing.failures;
  REQUIRE(failures.size() == 2);
  CHECK(failures[0].error == "no such layer");
  CHECK(failures[1].jobs == 2);
  CHECK(failures[1].latest.id == "b");
}

TEST_CASE_FIXTURE(WatchedRun, "jobs that are being run again count as not yet done") {
  run(jobs);
  launch.rerun = true;
  {
    RunStore store(directory);
    store.begin(launch, jobs);
    run_job(store, "a", done(1));
    store.job_started("b", {"node", 0, "cpu"});
    store.sync();
    const views::RunStatus live = status();
    CHECK(live.counts.at(JobState::done) == 1);
    CHECK(live.counts.at(JobState::running) == 1);
    CHECK(live.counts.at(JobState::pending) == 3);
  }
  CHECK(status().counts.at(JobState::done) == 5);
}

}  // namespace packrun::test
