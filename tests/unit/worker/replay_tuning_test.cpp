#include "runner/worker/running/replay_tuning.h"

#include <doctest/doctest.h>

#include "runner/worker/running/step_timer.h"

namespace packrun::worker {

TEST_CASE("a lane is filled to outlast the driving thread's absence") {
  const ReplayTuning tuning{.uses_graphs = true, .step_seconds = 1.0 / 1024};
  const int usual = queue_depth(tuning, 0, 0);
  CHECK(usual * tuning.step_seconds < 0.02);
  CHECK(queue_depth(tuning, 0, 0.02) * tuning.step_seconds > 0.02);
  // Neighbours that slow it down make its usual queue last long enough.
  CHECK(queue_depth(tuning, 8 * tuning.step_seconds, 0.02) == usual);
  CHECK(queue_depth(tuning, 0, 1000) < 1000);
  CHECK(queue_depth(ReplayTuning{}, 0, 0.02) == queue_depth(ReplayTuning{}, 0, 0));
}

TEST_CASE("a report is steady only if nothing disturbed the steps since the last") {
  StepTimer timer(Phase::training, 100);
  const Segment steps{Phase::training, 5, 1};
  timer.complete(steps, true);
  CHECK_FALSE(timer.report().is_steady);

  timer.complete(steps, false);
  timer.complete({Phase::validation, 3, 1}, false);
  const JobProgress progress = timer.report();
  CHECK(progress.is_steady);
  CHECK(progress.steps_done == 110);

  // A pause after the last step of one report lengthens the time to the last step of the next.
  for (const Stopwatch watch; watch.seconds() == 0;) {
  }
  timer.disturb();
  CHECK_FALSE(timer.report().is_steady);
  timer.complete(steps, false);
  CHECK_FALSE(timer.report().is_steady);
  timer.complete(steps, false);
  CHECK(timer.report().is_steady);
}

}  // namespace packrun::worker
