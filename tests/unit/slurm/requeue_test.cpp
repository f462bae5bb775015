#include "runner/slurm/requeue.h"

#include <doctest/doctest.h>

namespace packrun::slurm {
namespace {

const JobStatus kRunning{.state = "RUNNING", .end_time = 900};

Continuation after(Ending ending, const JobStatus& job, bool made_progress = true) {
  return continuation_of({ending, made_progress}, job, 0);
}

}  // namespace

TEST_CASE("a run that is out of time is requeued while it gets further") {
  const JobStatus timed_out{.state = "COMPLETING", .reason = "TimeLimit"};
  for (const Ending ending : {Ending::warned, Ending::deadline}) {
    CHECK(after(ending, kRunning) == Continuation::requeue);
    CHECK(after(ending, kRunning, false) == Continuation::stalled);
  }
  CHECK(after(Ending::terminated, timed_out) == Continuation::requeue_ended);
  CHECK(after(Ending::terminated, timed_out, false) == Continuation::stalled);
}

TEST_CASE("a lost rank needs no progress, but not for ever") {
  const RunEnd lost{Ending::rank_lost};
  CHECK(continuation_of(lost, kRunning, 0, {.lost_rounds = 2}) == Continuation::requeue);
  CHECK(continuation_of(lost, kRunning, 0, {.lost_rounds = 3}) == Continuation::lost_too_often);
  CHECK(after(Ending::rank_lost, {.state = "COMPLETING"}) == Continuation::stopped);

  Drain drain;
  drain.begin(Ending::terminated, 0);
  drain.begin(Ending::rank_lost, 1);
  CHECK(drain.cause() == Ending::terminated);
}

TEST_CASE("the last round is not requeued") {
  const RunEnd end{Ending::warned, true};
  CHECK(continuation_of(end, {.state = "RUNNING", .restarts = 98}, 98) == Continuation::requeue);
  CHECK(continuation_of(end, {.state = "RUNNING", .restarts = 99}, 99) ==
        Continuation::out_of_rounds);
}

TEST_CASE("a cancelled job is never requeued") {
  const JobStatus cancelled{.state = "COMPLETING", .reason = "None", .end_time = 500};
  CHECK(after(Ending::terminated, cancelled) == Continuation::stopped);
  CHECK(after(Ending::warned, cancelled) == Continuation::stopped);
  CHECK(after(Ending::terminated, kRunning) == Continuation::stopped);
  CHECK(after(Ending::interrupted, kRunning) == Continuation::stopped);

  JobStatus during_grace = cancelled;
  during_grace.preempt_time = 490;
  CHECK(after(Ending::terminated, during_grace) == Continuation::stopped);
}

TEST_CASE("a preempted job is requeued even without progress, and only once") {
  CHECK(after(Ending::terminated, {.state = "RUNNING", .end_time = 560, .preempt_time = 500},
              false) == Continuation::requeue);
  CHECK(after(Ending::terminated, {.state = "COMPLETING", .end_time = 500, .preempt_time = 500},
              false) == Continuation::requeue_ended);
  CHECK(after(Ending::terminated, {.state = "COMPLETING", .restarts = 1}) ==
        Continuation::requeued);
}

}  // namespace packrun::slurm
