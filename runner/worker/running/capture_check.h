// The first steps of a new kind of job on a GPU, which are measured and then undone.
#pragma once

#include <string>

#include "runner/worker/device/device.h"
#include "runner/worker/running/replay_tuning.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

struct CaptureCheckResult {
  Profile profile;  ///< but for the times that differ between the jobs of a kind
  ReplayTuning tuning;
  std::string obstacle;  ///< why the job does not fit a lane
  bool was_traced = false;
  bool is_bound_to_layout = false;  ///< the obstacle is only that it runs channels-last
};

/// Times the job's step, and checks that replaying it from a graph gives what running it does.
/// Every other lane must be idle, capture_check_mutex() held, and each feed ready.
///
/// The job is left as it was, but for the lane's generator, unless there is an obstacle: then
/// neither the job nor the lane may be used again. A job with Python needs Python's turn, and must
/// be built anew afterwards, as must one that runs channels-last. For such a job, or a compiled
/// one, an error in the step is an obstacle too.
CaptureCheckResult check_capture(const Settings& settings, Steps& steps, Lane& lane, Device& device,
                                 bool trace);

}  // namespace packrun::worker
