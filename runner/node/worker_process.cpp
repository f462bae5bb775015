#include "runner/node/worker_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runner/node/cores.h"

namespace packrun {
namespace {

// Each thread holds a whole photograph, and a host may have a worker without lanes on every core.
constexpr int kMostDecodeThreads = 32;
constexpr int kMostDecodeThreadsWithoutLanes = 4;

// So that a worker that prints without end cannot keep its rank from other work.
constexpr int kMostReadsAtOnce = 64;

std::string describe(const ChildProcess::Ending& ending) {
  if (!ending.was_killed) {
    return ending.description;
  }
  constexpr double kGibibyte = 1 << 30;
  const double host_bytes =
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
  return fmt::format(
      "{} (it held up to {:.2f} GiB of the host's {:.0f} GiB, of which an allocation may allow "
      "less)",
      ending.ran_out_of_memory ? "was killed for lack of host memory" : ending.description,
      static_cast<double>(ending.peak_bytes) / kGibibyte, host_bytes / kGibibyte);
}

}  // namespace

std::filesystem::path worker_program() {
  const char* chosen = std::getenv("PACKRUN_WORKER");
  return chosen != nullptr ? chosen : installation_prefix() / "bin" / "packrun-worker";
}

WorkerProcess::WorkerProcess(bool may_have_lanes) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot make a socket for a worker");
  }
  channel_ = std::make_unique<Channel>(FileDescriptor(ends[0]));
  const FileDescriptor their_channel(ends[1]);
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw_errno("cannot make a pipe for a worker");
  }
  output_ = FileDescriptor(ends[0]);
  const FileDescriptor their_output(ends[1]);
  ::fcntl(output_.get(), F_SETFL, O_NONBLOCK);

  // These are read while LibTorch loads, so the worker cannot set them itself.
  std::map<std::string, std::string> defaults{{"OMP_NUM_THREADS", "1"}};
  if (may_have_lanes) {
    defaults["CUDA_DEVICE_MAX_CONNECTIONS"] = "32";
  }
  defaults["PACKRUN_DECODE_THREADS"] = std::to_string(
      std::min(cpu_limit(), may_have_lanes ? kMostDecodeThreads : kMostDecodeThreadsWithoutLanes));
  FileDescriptor their_whereabouts;
  whereabouts_ = share_whereabouts(their_whereabouts);
  child_ = std::make_unique<ChildProcess>(
      worker_program(),
      ChildProcess::Descriptors{their_output.get(), their_channel.get(), their_whereabouts.get()},
      defaults);
}

std::vector<Message> WorkerProcess::exchange() {
  drain_output();
  return channel_->exchange();
}

void WorkerProcess::add_readiness(std::vector<pollfd>& descriptors) const {
  descriptors.push_back(channel_->readiness());
  descriptors.push_back({output_.get(), POLLIN, 0});
}

std::string WorkerProcess::cause_of_death(const std::string& hang) {
  std::string cause = "the worker " + (hang.empty() ? describe(ending()) : hang);
  drain_output();
  if (const std::string words = log_.last_words(); !words.empty()) {
    cause += " after printing: " + words;
  }
  return cause;
}

void WorkerProcess::drain_output() {
  std::array<char, 16384> buffer;
  for (int reads = 0; reads < kMostReadsAtOnce && output_.is_open(); ++reads) {
    const ssize_t count = ::read(output_.get(), buffer.data(), buffer.size());
    if (count < 0) {
      return;
    }
    if (count == 0) {
      output_ = FileDescriptor();
    }
    log_.append({buffer.data(), static_cast<size_t>(count)});
  }
}

}  // namespace packrun
