#pragma once

#include <deque>
#include <optional>
#include <set>

#include "runner/node/torch_worker.h"

namespace packrun {

/// A GPU's worker with lanes. Compiling would stall all its jobs, and cannot go to another of its
/// threads, since it changes the process's flags and generators. So while it is busy, a new kind of
/// compiled job waits until a second worker has tried one, which leaves the code in the cache.
class LaneWorker final : public Executor {
 public:
  LaneWorker(std::unique_ptr<TorchWorker> lanes, std::unique_ptr<TorchWorker> compiler)
      : lanes_(std::move(lanes)), compiler_(std::move(compiler)) {}

  bool accepts(const Message& order) const override;
  void deliver(const Message& order) override;
  void add_readiness(std::vector<pollfd>& descriptors) const override;
  std::vector<Message> exchange() override;
  void kill_if_hung() override;
  bool holds_gpu(int gpu) const override;
  void release_idle_gpu() override { lanes_->release_idle_gpu(); }
  void kill() override;

 private:
  std::deque<StartJob>::const_iterator stopped_by(const Message& order) const;
  /// Starts the jobs that need wait no longer, and has the next kind compiled.
  void proceed(std::vector<Message>& messages);
  void compile(StartJob order);

  std::unique_ptr<TorchWorker> lanes_;
  std::unique_ptr<TorchWorker> compiler_;
  std::deque<StartJob> waiting_;
  std::set<uint64_t> tried_kinds_;
  std::optional<uint64_t> kind_in_hand_;  ///< of the second worker
};

}  // namespace packrun
