#include <doctest/doctest.h>

#include <cmath>

#include "runner/coordinator/time_left.h"
#include "runner/views/status/final_summary.h"

namespace packrun::test {
namespace {

using doctest::Approx;

TimeLeft waiting(const std::vector<JobNeeds>& jobs) {
  TimeLeft left;
  for (JobIndex job = 0; job < jobs.size(); ++job) {
    left.on_added(job, jobs[job]);
  }
  return left;
}

double seconds_left(const TimeLeft& left, double now) {
  return left.seconds(now).value_or(NAN);
}

struct Packing {
  record::Record record;

  Packing() { record.apply_event(record::Launched{1}); }

  void decide(double time, const char* action, double predicted, double measured = NAN) {
    record.apply_event(record::Decided{time, {"a", "node/cuda:0", action, predicted, measured}});
  }

  void run(const std::string& id, double start, double end, const char* device = "cuda:0") {
    record.apply_event(record::JobDefined{id, "fit"});
    record.apply_event(record::Started{id, {"node", 0, device}, start});
    record.apply_event(record::Ended{id, {JobState::done}, 0, "", end});
  }

  double saved() const { return views::seconds_saved_by_packing(record); }
};

}  // namespace

TEST_CASE("the time left counts a resolved job in place of its placeholder") {
  TimeLeft left = waiting({{.work = {100}}, {.work = {100}}});
  left.on_added(1, {.work = {400}});
  left.on_progress(0, 0, 0);
  left.on_ended(0, /*has_finished=*/true, 10);
  CHECK(seconds_left(left, 10) == doctest::Approx(40));
}

TEST_CASE("the time left follows each kind's speed, and how many jobs run at once") {
  std::vector<JobNeeds> jobs(6, {.work = {100}});
  jobs[1].kind = jobs[5].kind = 1;
  TimeLeft left = waiting(jobs);
  left.on_progress(0, 0, 0);
  left.on_progress(1, 0, 0);
  CHECK(!left.seconds(1));
  left.on_progress(1, 0.1, 2);
  left.on_progress(1, 0.5, 10);  // 20 s a job
  left.on_ended(0, true, 10);    // 10 s a job
  left.on_progress(2, 0, 10);
  CHECK(seconds_left(left, 10) == Approx((3 * 10 + 1.5 * 20) / 2));
}

TEST_CASE("a resumed job's head start and a failure are no signs of speed") {
  const std::vector<JobNeeds> jobs(2, {.work = {100}});
  TimeLeft left = waiting(jobs);
  left.on_progress(0, 0, 0);
  left.on_ended(0, false, 0.1);
  left.on_progress(1, 0, 0.1);
  left.on_progress(1, 0.8, 1);
  CHECK(!left.seconds(1));
  left.on_progress(1, 0.9, 6);
  CHECK(seconds_left(left, 6) == Approx(5));
}

TEST_CASE("no run ends before its longest job") {
  const std::vector<JobNeeds> jobs{{.work = {10}}, {.work = {10}}, {.work = {1000}}};
  TimeLeft left = waiting(jobs);
  for (const JobIndex job : {0, 1, 2}) {
    left.on_progress(job, 0, 0);
  }
  left.on_ended(0, true, 1);
  CHECK(seconds_left(left, 1) == Approx(100));
}

TEST_CASE_FIXTURE(Packing, "packing saves time only while jobs overlap, at the latest gain") {
  run("a", 10, 40);
  decide(19, "pack", 1.5);
  run("b", 20, 100);
  CHECK(saved() == Approx(20 * 0.5));
  decide(30, "measure", 1.5, 1.9);
  CHECK(saved() == Approx(10 * 0.5 + 10 * 0.9));
  run("c", 10, 100, "cuda:1");
  CHECK(saved() == Approx(14.0 / 2));
  record.apply_event(record::Launched{200});
  CHECK(saved() == 0);
}

}  // namespace packrun::test
