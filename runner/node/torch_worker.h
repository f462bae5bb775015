#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "runner/node/executor.h"
#include "runner/node/worker_process.h"

namespace packrun {

/// Runs jobs in a packrun-worker on one device: any number on its lanes, or else one at a time.
/// The process starts when it is first needed, and again after its death.
class TorchWorker final : public Executor {
 public:
  /// `spare`, which may be null, is to be its first process. `is_gpu_held` says whether any
  /// executor of the rank holds that GPU. With `whole_gpus` it runs only jobs that have exactly
  /// those, and its process sees no others. `variables` are set there.
  TorchWorker(AssignWorker assignment, std::filesystem::path log,
              std::unique_ptr<WorkerProcess> spare, std::function<bool(int gpu)> is_gpu_held,
              std::vector<int> whole_gpus, Variables variables = {});

  bool accepts(const Message& order) const override;
  void deliver(const Message& order) override;
  void add_readiness(std::vector<pollfd>& descriptors) const override;
  std::vector<Message> exchange() override;
  void kill_if_hung() override;
  bool holds_gpu(int gpu) const override;
  void release_idle_gpu() override;
  void kill() override;

  bool is_idle() const { return current_.is_idle(); }
  /// Ends its process, and reports nothing of its jobs.
  void abandon() { current_ = {}; }

 private:
  /// Jobs, with how many seconds each may stand still.
  using JobDeadlines = std::map<uint64_t, double>;

  /// One process, and what it has been given.
  struct Instance {
    std::unique_ptr<WorkerProcess> process;  ///< null while there is none
    JobDeadlines jobs;
    JobDeadlines probes;
    JobDeadlines preloads;  ///< their plugins run too, and so could crash it
    int64_t orders = 0;
    std::string refusal;  ///< why it cannot use its device

    bool is_idle() const { return jobs.empty() && probes.empty(); }
    bool is_shared() const { return jobs.size() + probes.size() + preloads.size() > 1; }
    double limit_of(uint64_t job) const;
    WorkerDied death() const;
  };

  void report_death(const Instance& dead, std::vector<Message>& messages) const;

  AssignWorker assignment_;
  std::filesystem::path log_;
  std::unique_ptr<WorkerProcess> spare_;
  std::function<bool(int)> is_gpu_held_;
  std::vector<int> whole_gpus_;
  Variables variables_;
  Instance current_;
};

}  // namespace packrun
