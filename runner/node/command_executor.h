#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "runner/node/executor.h"
#include "runner/node/keeper_process.h"

namespace packrun {

/// Runs one command at a time, on any device, through a keeper. That starts when it is first
/// needed, and watches the command's limits itself.
class CommandExecutor final : public Executor {
 public:
  explicit CommandExecutor(std::filesystem::path run_directory)
      : run_directory_(std::move(run_directory)) {}

  bool accepts(const Message& order) const override;
  void deliver(const Message& order) override;
  void add_readiness(std::vector<pollfd>& descriptors) const override;
  std::vector<Message> exchange() override;
  void kill_if_hung() override {}
  bool holds_gpu(int gpu) const override { return job_ && gpu == gpu_; }
  void release_idle_gpu() override {}
  void kill() override;

 private:
  std::filesystem::path run_directory_;
  std::unique_ptr<KeeperProcess> keeper_;
  std::optional<uint64_t> job_;
  int gpu_ = kCpu;
};

}  // namespace packrun
