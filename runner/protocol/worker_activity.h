// What a worker publishes of whose code it is in. It lies in memory that the worker shares with its
// rank, which can read it when the worker hangs and after it has died.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

#include "runner/support/files.h"

namespace packrun {

/// The descriptor on which a worker finds that memory.
inline constexpr int kActivityDescriptor = 4;

struct WorkerActivity {
  static constexpr uint64_t kNoJob = std::numeric_limits<uint64_t>::max();

  /// One thread writes it. While neither field changes, nothing moves there.
  struct ThreadActivity {
    std::atomic<uint64_t> job = kNoJob;
    std::atomic<uint64_t> changes = 0;
  };

  ThreadActivity driver;
  ThreadActivity loader;
  ThreadActivity preparer;
  ThreadActivity slowest_lane;  ///< the job that has waited longest for its kernels or a batch
  std::atomic<uint64_t> crashed_in = kNoJob;
  std::atomic<bool> has_device = false;
};

/// For a rank: lays it in a new memory_file(), which the worker is then given.
std::shared_ptr<const WorkerActivity> share_activity(const FileDescriptor& file);

/// For a worker, whose first call takes the descriptor. From then on a thread that crashes within
/// an ActivityScope says so in `crashed_in`.
WorkerActivity& own_activity();

/// While it lives, this thread works for that job.
class ActivityScope {
 public:
  ActivityScope(WorkerActivity::ThreadActivity& thread, uint64_t job);
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope();

 private:
  WorkerActivity::ThreadActivity* thread_;
  uint64_t outer_;
};

}  // namespace packrun
