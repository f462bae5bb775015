#pragma once

#include <memory>
#include <string>

#include "runner/protocol/channel.h"
#include "runner/support/subprocess.h"

namespace packrun {

/// A rank's end of a keeper, as in keeper/keeper.h. The destructor waits until that has ended all
/// that it started.
class KeeperProcess {
 public:
  KeeperProcess(const std::string& role, const std::string& folder, Variables environment);
  KeeperProcess(const KeeperProcess&) = delete;
  KeeperProcess& operator=(const KeeperProcess&) = delete;
  ~KeeperProcess() { ending(); }

  Channel& channel() const { return *channel_; }

  /// Tells it to end, without waiting.
  void dismiss() { channel_.reset(); }

  const Subprocess::Ending& ending();

 private:
  std::unique_ptr<Channel> channel_;
  std::unique_ptr<Subprocess> child_;
  bool has_ended_ = false;
};

}  // namespace packrun
