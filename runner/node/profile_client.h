#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runner/node/worker_client.h"

namespace packrun {

struct Probe {
  std::optional<Profile> profile;
  std::string obstacle;  ///< why the job does not fit a lane, if its profile says so
  std::string failure;   ///< why there is no profile
};

/// Measures jobs on one device, one at a time, outside any run. A crash or a hang becomes the
/// answer, and the next job gets a new worker.
class ProfileClient {
 public:
  /// `gpu` is an index, or kCpu. `worker`, which may be null, has no device yet.
  ProfileClient(int gpu, std::unique_ptr<WorkerProcess> worker);

  /// Measures afresh, and waits for the result. The job must have passed Inspect. `place` is
  /// where the manifest names its model, for the message about a hang.
  Probe probe(const Job& job, const std::string& place = "");

 private:
  int gpu_;
  WorkerClient worker_;
  uint64_t probes_ = 0;
};

}  // namespace packrun
