#include "runner/keeper/keeper.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <optional>
#include <system_error>

#include "runner/keeper/process_tree.h"
#include "runner/keeper/running_command.h"
#include "runner/protocol/job_output.h"
#include "runner/support/errors.h"
#include "runner/support/subprocess.h"

namespace packrun::keeper {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr seconds kMpsPatience{20};

/// Returns a descriptor that is ready when a child has ended.
FileDescriptor take_charge() {
  ::setsid();
  ::prctl(PR_SET_NAME, "job-keeper");  // so that it outlives a `killall packrun`
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::fcntl(kWorkerChannelDescriptor, F_SETFD, FD_CLOEXEC);
  sigset_t signals;
  sigemptyset(&signals);
  // Commands inherit what is ignored, but not what is blocked.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ, SIGCHLD}) {
    sigaddset(&signals, signal);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::signal(signal, SIG_DFL);
  }
  std::signal(SIGUSR1, SIG_IGN);  // Slurm's warning would kill a command before it could save
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  return FileDescriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

/// Throws SetupError if the server of that folder has failed.
bool is_mps_ready(const std::filesystem::path& folder,
                  std::chrono::steady_clock::time_point asked) {
  if (exists(folder / "failed")) {
    throw SetupError("`mps: true`, but " + read_file(folder / "failed"));
  }
  if (std::chrono::steady_clock::now() - asked > 2 * kMpsPatience) {
    throw SetupError("`mps: true`, but the MPS server did not start");
  }
  return exists(folder / "ready");
}

class CommandKeeper {
 public:
  CommandKeeper(Channel& channel, const std::string& run_directory)
      : channel_(channel), invoker_({run_directory}) {}

  void serve(const FileDescriptor& children) {
    while (!channel_.is_closed()) {
      std::array<pollfd, 3> events{{channel_.readiness(),
                                    {children.get(), POLLIN, 0},
                                    {running_ ? running_->output_descriptor() : -1, POLLIN, 0}}};
      wait_for(events, running_ || waiting_ ? milliseconds(50) : seconds(60));
      if (signalfd_siginfo taken{}; events[1].revents != 0) {
        [[maybe_unused]] const ssize_t bytes = ::read(children.get(), &taken, sizeof taken);
      }
      if (events[0].revents != 0) {
        for (Message& message : channel_.exchange()) {
          handle(message);
        }
      }
      if (waiting_) {
        start();
      }
      if (running_ && running_->advance()) {
        running_.reset();
      }
      channel_.flush();
    }
  }

 private:
  void handle(Message& message) {
    const auto* stop = std::get_if<StopJob>(&message);
    const auto* verdict = std::get_if<Verdict>(&message);
    if (auto* order = std::get_if<StartJob>(&message)) {
      waiting_ = std::move(*order);
      waiting_since_ = std::chrono::steady_clock::now();
    } else if (stop != nullptr && waiting_) {
      channel_.send(JobStopped{waiting_->index});
      waiting_.reset();
    } else if (stop != nullptr && running_) {
      running_->stop();
    } else if (verdict != nullptr && running_) {
      running_->on_verdict(verdict->stops);
    }
  }

  void start() {
    const uint64_t index = waiting_->index;
    try {
      const std::string& mps = waiting_->command.mps_folder;
      if (!mps.empty() && !is_mps_ready(mps, waiting_since_)) {
        return;
      }
      running_.emplace(std::move(*waiting_), invoker_, channel_);
    } catch (const std::exception& error) {
      channel_.send(Interrupted{error.what()});
      channel_.send(JobStopped{index});
    }
    waiting_.reset();
  }

  Channel& channel_;
  Invoker invoker_;
  std::optional<StartJob> waiting_;
  std::chrono::steady_clock::time_point waiting_since_;
  std::optional<RunningCommand> running_;
};

/// Returns why it failed, or nothing.
std::string control_mps(const std::filesystem::path& folder, Words command) try {
  Variables variables = variables_without({});
  variables["CUDA_MPS_PIPE_DIRECTORY"] = variables["CUDA_MPS_LOG_DIRECTORY"] = folder;
  // To a file, since the daemon would hold a pipe open.
  const FileDescriptor output = memory_file();
  sigset_t no_signals;
  sigemptyset(&no_signals);
  Subprocess control({.command = std::move(command),
                      .environment = std::move(variables),
                      .descriptors = {output.get(), output.get()},
                      .searches_path = true,
                      .blocked_signals = no_signals});
  control.wait(kMpsPatience);
  const Subprocess::Ending& ending = control.stop();
  return ending.has_succeeded ? ""
                              : fmt::format("{} {}: {}", kMpsControl, ending.description,
                                            last_words(read_file(path_of(output))));
} catch (const SetupError& error) {
  return error.what();
}

void keep_mps_server(Channel& channel, const std::filesystem::path& folder) {
  if (::mkdir(folder.c_str(), S_IRWXU) != 0) {
    throw_errno("cannot make " + folder.string());
  }
  const std::string failure = control_mps(folder, {kMpsControl, "-d"});
  std::ofstream(folder / "answer") << failure;
  std::error_code ignored;
  rename(folder / "answer", folder / (failure.empty() ? "ready" : "failed"), ignored);
  while (!channel.is_closed()) {
    pollfd event = channel.readiness();
    wait_for({&event, 1}, seconds(60));
    channel.exchange();
  }
  if (failure.empty()) {
    control_mps(folder, {"sh", "-c", fmt::format("echo quit | {}", kMpsControl)});
  }
  kill_descendants();
  remove_all(folder, ignored);
}

}  // namespace

int serve(const std::vector<std::string>& arguments) {
  const FileDescriptor children = take_charge();
  Channel channel{FileDescriptor(kWorkerChannelDescriptor)};
  try {
    if (arguments.at(0) == "mps") {
      keep_mps_server(channel, arguments.at(1));
    } else {
      CommandKeeper(channel, arguments.at(1)).serve(children);
    }
  } catch (const std::exception&) {
    kill_descendants();
    throw;
  }
  kill_descendants();
  return 0;
}

}  // namespace packrun::keeper
