#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/node/watchdog.h"
#include "runner/node/worker_process.h"

namespace packrun {

/// The workers of one rank. A GPU has one worker for all its lanes; every other job has a worker
/// to itself while it runs. Workers start when they are first needed and are then used again.
class WorkerPool {
 public:
  /// `spare`, which may be null, has no device yet. It has already paid for loading LibTorch.
  WorkerPool(RunDirectory directory, int rank, std::unique_ptr<WorkerProcess> spare);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  ~WorkerPool();

  /// Takes StartJob, PreloadJob and StopJob. A StopJob for a job that has ended is ignored.
  void deliver(const Message& order);

  /// Waits up to `timeout` for messages, and kills workers that hang. Each job that was started
  /// ends with exactly one JobEnded, JobStopped, JobSetBack, WorkerDied or ProbeEnded. If
  /// no worker could be started for it, Interrupted comes first.
  std::vector<Message> poll(std::chrono::microseconds timeout);

 private:
  /// Jobs, with how many seconds each may stand still.
  using JobDeadlines = std::map<uint64_t, double>;

  struct Slot {
    int gpu = kCpu;
    bool has_lanes = false;
    std::unique_ptr<WorkerProcess> process;  ///< null after its death
    JobDeadlines jobs;
    JobDeadlines probes;
    JobDeadlines preloads;  ///< their plugins run too, and so could crash it
    int64_t orders = 0;
    Watchdog watchdog;
    std::optional<Watchdog::Hang> hang;
    std::string refusal;  ///< why it cannot use its device

    bool is_idle() const { return jobs.empty() && probes.empty(); }
    bool is_shared() const { return jobs.size() + probes.size() + preloads.size() > 1; }
    double limit_of(uint64_t job) const;
  };

  Slot& slot_for(int gpu, bool has_lanes);
  bool launch(Slot& slot, const Message& order);
  void end_idle_gpu_workers();
  void watch();
  void collect(Slot& slot, std::vector<Message>& messages) const;
  void report_death(Slot& slot, std::vector<Message>& messages) const;
  bool lacked_memory(const Slot& slot) const;
  static WorkerDied death_of(Slot& slot);

  RunDirectory directory_;
  int rank_;
  std::unique_ptr<WorkerProcess> spare_;
  std::vector<Slot> slots_;
  std::vector<Message> refusals_;  ///< for the next poll()
  std::chrono::steady_clock::time_point last_watch_ = std::chrono::steady_clock::now();
};

}  // namespace packrun
