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
};

/// Times the job's step, and checks that replaying it from a graph gives what running it does.
/// Every other lane must be idle, capture_check_mutex() held, and each feed ready.
///
/// The job is left as it was, but for the lane's generator, unless there is an obstacle: then
/// neither the job nor the lane may be used again. A job with Python needs Python's turn, and must
/// be built anew afterwards.
CaptureCheckResult check_capture(const Settings& settings, Steps& steps, Lane& lane, Device& device,
                                 bool trace);

}  // namespace packrun::worker
