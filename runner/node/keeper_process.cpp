#include "runner/node/keeper_process.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "runner/keeper/keeper.h"
#include "runner/keeper/process_tree.h"

namespace packrun {

KeeperProcess::KeeperProcess(const std::string& role, const std::string& folder,
                             Variables environment) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot make a socket for a keeper");
  }
  channel_ = std::make_unique<Channel>(FileDescriptor(ends[0]));
  const FileDescriptor their_channel(ends[1]);
  // By this name the program is the same one even after an upgrade.
  child_ = std::make_unique<Subprocess>(Subprocess::Options{
      .command = {"/proc/self/exe", std::string(keeper::kArgument), role, folder},
      .environment = std::move(environment),
      .descriptors = {STDERR_FILENO, STDERR_FILENO, their_channel.get()},
      .blocked_signals = stop_signal_set()});
}

const Subprocess::Ending& KeeperProcess::ending() {
  dismiss();
  if (!std::exchange(has_ended_, true)) {
    child_->wait(std::chrono::seconds(30));
    if (!child_->stop().has_succeeded) {
      keeper::kill_session(child_->id());
    }
  }
  return child_->stop();
}

}  // namespace packrun
