#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/node/executor.h"
#include "runner/node/keeper_process.h"
#include "runner/node/worker_process.h"

namespace packrun {

/// The executors of one rank. An order goes to the first that accepts it, and a job that none has
/// room for gets a new one.
class WorkerPool {
 public:
  /// `spare`, which may be null, has no device yet. It has already paid for loading LibTorch.
  WorkerPool(RunDirectory directory, int rank, std::unique_ptr<WorkerProcess> spare);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// Takes StartJob, PreloadJob, StopJob, Verdict and ReleaseGpu. One for a job that has ended is
  /// ignored.
  void deliver(const Message& order);

  /// Waits up to `timeout` for messages, and kills workers that hang. Each job that was started
  /// ends with exactly one JobEnded, JobStopped, AttemptFailed, WorkerDied or ProbeEnded. If
  /// no worker could be started for it, Interrupted comes first.
  std::vector<Message> poll(std::chrono::microseconds timeout);

 private:
  struct MpsServer {
    std::string folder;
    std::unique_ptr<KeeperProcess> keeper;
  };

  /// Ends the idle processes that would be in the job's way.
  void clear_gpus_for(const StartJob& order);
  void release_gpu(int gpu, const Executor* except);
  /// Starts that GPU's server if it has none.
  const std::string& mps_folder(int gpu);

  /// The one place that names the kinds of executor. Null unless the order brings a job.
  Executor* add_executor_for(const Message& order);

  RunDirectory directory_;
  int rank_;
  std::unique_ptr<WorkerProcess> spare_;
  std::map<int, MpsServer> mps_servers_;  ///< they outlive their clients
  std::vector<std::unique_ptr<Executor>> executors_;
  std::vector<Message> refusals_;  ///< for the next poll()
  std::chrono::steady_clock::time_point last_watch_ = std::chrono::steady_clock::now();
};

}  // namespace packrun
