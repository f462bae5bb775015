#include "runner/slurm/requeue.h"

#include <doctest/doctest.h>

namespace packrun::slurm {
namespace {

const JobStatus kRunning{.state = "RUNNING", .end_time = 900};

Sequel after(Ending ending, const JobStatus& job, bool made_progress = true) {
  return sequel_of({ending, made_progress}, job, 0);
}

}  // namespace

TEST_CASE("a run that is out of time is requeued while it gets further") {
  const JobStatus timed_out{.state = "COMPLETING", .reason = "TimeLimit"};
  for (const Ending ending : {Ending::warned, Ending::deadline}) {
    CHECK(after(ending, kRunning) == Sequel::requeue);
    CHECK(after(ending, kRunning, false) == Sequel::stalled);
  }
  CHECK(after(Ending::terminated, timed_out) == Sequel::requeue_ended);
  CHECK(after(Ending::terminated, timed_out, false) == Sequel::stalled);
}

TEST_CASE("a cancelled job is never requeued") {
  const JobStatus cancelled{.state = "COMPLETING", .reason = "None", .end_time = 500};
  CHECK(after(Ending::terminated, cancelled) == Sequel::stopped);
  CHECK(after(Ending::warned, cancelled) == Sequel::stopped);
  CHECK(after(Ending::terminated, kRunning) == Sequel::stopped);
  CHECK(after(Ending::interrupted, kRunning) == Sequel::stopped);

  JobStatus during_grace = cancelled;
  during_grace.preempt_time = 490;
  CHECK(after(Ending::terminated, during_grace) == Sequel::stopped);
}

TEST_CASE("a preempted job is requeued even without progress, and only once") {
  CHECK(after(Ending::terminated, {.state = "RUNNING", .end_time = 560, .preempt_time = 500},
              false) == Sequel::requeue);
  CHECK(after(Ending::terminated, {.state = "COMPLETING", .end_time = 500, .preempt_time = 500},
              false) == Sequel::requeue_ended);
  CHECK(after(Ending::terminated, {.state = "COMPLETING", .restarts = 1}) == Sequel::requeued);
}

}  // namespace packrun::slurm
