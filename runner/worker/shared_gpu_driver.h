#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "runner/support/environment.h"
#include "runner/worker/driver.h"
#include "runner/worker/running/capture_check.h"

namespace packrun::worker {

/// Runs many jobs on one GPU, each on a lane. The first job of each kind has a capture check.
class SharedGpuDriver final : public Driver {
 public:
  using Driver::Driver;

 private:
  bool advance_jobs() override;
  bool start(ActiveJob& job) override;
  void release(ActiveJob& job, bool has_failed) override;

  void prefill_other_streams(const ActiveJob& slow_one, bool has_room);
  /// Returns false if the check must wait.
  bool check(ActiveJob& job);
  void reload(ActiveJob& job, bool has_failed);
  void note_stall();

  std::map<std::pair<uint64_t, std::string_view>, CaptureCheckResult>
      checks_;  ///< by kind and method
  bool may_overlap_ = text_variable("PACKRUN_OVERLAP") != "0";
};

}  // namespace packrun::worker
