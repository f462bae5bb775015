#include "runner/slurm/supervisor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "runner/cluster/mpi/launch.h"
#include "runner/protocol/channel.h"
#include "runner/slurm/allocation.h"
#include "runner/slurm/requeue.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/text/printable.h"

namespace packrun::slurm {
namespace {

constexpr const char* kSupervisedVariable = "PACKRUN_SUPERVISED";
constexpr std::string_view kStepMark = "packrun-step: ";
constexpr int kLooksPerSecond = 10;
constexpr int kBadInput = 2;
constexpr int kInterrupted = 75;
constexpr int kFirstSignalStatus = 129;

void tell_supervisor(const std::string& words) {
  const std::string line = std::string(kStepMark) + words + '\n';
  [[maybe_unused]] const ssize_t written = ::write(STDOUT_FILENO, line.data(), line.size());
}

/// Slurm ends a job with SIGTERM to all its processes, and on a second one srun kills its step
/// without the time to save.
bool is_job_running() try {
  return status_of(current_job().value()).value_or(JobStatus{}).state == "RUNNING";
} catch (const SetupError&) {
  return true;  // as in a container, where there is no srun either
}

/// What the launcher prints. Lines without the mark are passed on.
class StepOutput {
 public:
  explicit StepOutput(FileDescriptor pipe) : pipe_(std::move(pipe)) {}

  /// Waits a moment, and returns whether anything came.
  bool read() {
    pollfd readiness{pipe_.get(), POLLIN, 0};
    if (::poll(&readiness, 1, 1000 / kLooksPerSecond) <= 0) {
      // Counted in looks, so that no time passes while the whole job is suspended.
      silent_looks += has_spoken ? 1 : 0;
      return false;
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = ::read(pipe_.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      pipe_ = FileDescriptor();
      std::cout << std::exchange(pending_, {}) << std::flush;
      return false;
    }
    pending_.append(buffer.data(), static_cast<size_t>(count));
    for (size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
      take(pending_.substr(0, end));
      pending_.erase(0, end + 1);
    }
    return true;
  }

  bool has_spoken = false;
  int64_t silent_looks = 0;
  std::filesystem::path directory;
  std::optional<int> status;

 private:
  void take(const std::string& line) {
    const size_t mark = line.find(kStepMark);  // a launcher may put a label first
    if (mark == std::string::npos) {
      std::cout << line << '\n' << std::flush;
      return;
    }
    has_spoken = true;
    silent_looks = 0;
    const std::string words = line.substr(mark + kStepMark.size());
    const std::string value = words.substr(words.find(' ') + 1);
    if (words.starts_with("directory ")) {
      directory = value;
    } else if (words.starts_with("status ")) {
      status = static_cast<int>(std::strtol(value.c_str(), nullptr, 10));
    }
  }

  FileDescriptor pipe_;
  std::string pending_;
};

}  // namespace

int supervise(const Words& command, Variables environment, int64_t most_rounds) {
  const sigset_t stop_signals = stop_signal_set();
  sigset_t earlier_mask;
  ::pthread_sigmask(SIG_BLOCK, &stop_signals, &earlier_mask);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw_errno("cannot make a pipe for the launcher");
  }
  StepOutput output{FileDescriptor(ends[0])};
  environment[kSupervisedVariable] = "1";
  Subprocess launcher({.command = command,
                       .environment = std::move(environment),
                       .descriptors = {FileDescriptor(ends[1]).get(), STDERR_FILENO},
                       .searches_path = true,
                       .blocked_signals = earlier_mask});
  Ending ending = Ending::rank_lost;
  // Other ranks would notice first, and have more to say.
  const int64_t patience = 2 * rank_timeout_seconds();
  bool is_frozen = false;
  while (!is_frozen && !launcher.wait(std::chrono::seconds(0))) {
    output.read();
    const timespec at_once{};
    if (const int signal = ::sigtimedwait(&stop_signals, nullptr, &at_once); signal > 0) {
      if (signal != SIGTERM || is_job_running()) {
        launcher.kill(signal);
      }
      if (signal != SIGUSR1) {
        ending = Ending::terminated;
      } else if (ending == Ending::rank_lost && output.directory.empty()) {
        ending = Ending::warned;  // before any job has started
      }
    }
    is_frozen = output.silent_looks > patience * kLooksPerSecond;
  }
  if (is_frozen) {
    launcher.kill(SIGTERM);
    launcher.wait(std::chrono::seconds(2));
  }
  while (output.read()) {
  }
  const Subprocess::Ending& end = launcher.stop();
  if (output.status) {
    return *output.status;
  }
  if (!output.has_spoken && end.status < kFirstSignalStatus) {
    // No run has begun, or a launcher of the user's keeps its output from here.
    return end.status <= kBadInput || end.status == kInterrupted ? end.status : kBadInput;
  }
  if (ending == Ending::rank_lost) {
    std::cerr << (is_frozen ? fmt::format("Rank 0 has been silent for {} s.\n", patience)
                            : fmt::format("A rank was lost: the launcher {}.\n", end.description));
  }
  std::cerr << requeue_if_due({ending}, most_rounds, output.directory) + '\n';
  return kInterrupted;
}

SupervisorLink::SupervisorLink() : is_supervised_(!text_variable(kSupervisedVariable).empty()) {
  ::unsetenv(kSupervisedVariable);
}

void SupervisorLink::start_heartbeat() {
  if (!is_supervised_) {
    return;
  }
  tell_supervisor("alive");
  heart_ = std::jthread([](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    while (!pause.wait_for(lock, stop, std::chrono::seconds(1),
                           [&] { return stop.stop_requested(); })) {
      tell_supervisor("alive");
    }
  });
}

void SupervisorLink::report_directory(const std::filesystem::path& directory) const {
  if (is_supervised_) {
    tell_supervisor("directory " + printable(directory.string()));
  }
}

void SupervisorLink::report_status(int status) const {
  if (is_supervised_) {
    tell_supervisor(fmt::format("status {}", status));
  }
}

}  // namespace packrun::slurm
