#include "runner/node/worker_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runner/node/cores.h"
#include "runner/support/errors.h"
#include "runner/support/python.h"

namespace packrun {
namespace {

// Each thread holds a whole photograph, and a host may have a worker without lanes on every core.
constexpr int kMostDecodeThreads = 32;
constexpr int kMostDecodeThreadsWithoutLanes = 4;

// So that a worker that prints without end cannot keep its rank from other work.
constexpr int kMostReadsAtOnce = 64;

std::string describe(const Subprocess::Ending& ending) {
  if (ending.ran_out_of_cpu_time) {
    return "used up the processor time that `ulimit -t` allows it";
  }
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

Variables worker_environment(bool may_have_lanes) {
  // With these, a library in the worker could take itself for a rank.
  Variables variables = variables_without({"OMPI_", "OPAL_", "ORTE_", "PMI_", "PMIX_", "PRTE_"});
  // These are read while LibTorch loads, so the worker cannot set them itself. The user's hold.
  variables.try_emplace("OMP_NUM_THREADS", "1");
  if (may_have_lanes) {
    variables.try_emplace("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  }
  const int threads = may_have_lanes ? kMostDecodeThreads : kMostDecodeThreadsWithoutLanes;
  variables.try_emplace("PACKRUN_DECODE_THREADS", std::to_string(std::min(cpu_limit(), threads)));
  return variables;
}

/// The file of the C++ library that packrun runs on.
std::string cpp_runtime() {
  Dl_info found{};
  ::dladdr(::dlsym(RTLD_DEFAULT, "_ZSt9terminatev"), &found);
  return found.dli_fname != nullptr ? found.dli_fname : "";
}

/// A wheel has no packrun-worker, since only its interpreter knows where torch is.
bool needs_interpreter() {
  return users_code() || (text_variable("PACKRUN_WORKER").empty() && !exists(worker_program()));
}

Words worker_command() {
  if (!needs_interpreter()) {
    return {worker_program()};
  }
  Words command = python_command(users_code() ? "packrun._worker" : "packrun._worker.native");
  command.insert(command.end(),
                 {worker_library(), cpp_runtime(), PACKRUN_TORCH_VERSION, PACKRUN_TORCH_CUDA});
  if (users_code()) {
    command.insert(command.end(), {users_code()->folder, users_code()->copies});
  }
  return command;
}

}  // namespace

std::optional<UsersCode>& users_code() {
  static std::optional<UsersCode> code;
  return code;
}

std::filesystem::path worker_library() {
  const std::filesystem::path chosen = worker_program().concat(".so");
  return exists(chosen) ? absolute(chosen) : installation_prefix() / "lib" / "libpackrun-worker.so";
}

std::filesystem::path worker_program() {
  const char* chosen = std::getenv("PACKRUN_WORKER");
  return chosen != nullptr ? chosen : installation_prefix() / "bin" / "packrun-worker";
}

WorkerProcess::WorkerProcess(bool may_have_lanes, Variables variables) {
  variables.merge(worker_environment(may_have_lanes));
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
  const FileDescriptor their_activity = memory_file();
  activity_ = share_activity(their_activity);

  static_assert(kWorkerChannelDescriptor == 3 && kActivityDescriptor == 4);
  const Subprocess::Options options{
      .command = worker_command(),
      .environment = std::move(variables),
      .descriptors = {their_output.get(), their_output.get(), their_channel.get(),
                      their_activity.get()},
      .searches_path = needs_interpreter(),
      .has_own_group = true,
      .blocked_signals = stop_signal_set()};  // until it has loaded LibTorch and can ignore them
  try {
    child_ = std::make_unique<Subprocess>(options);
  } catch (const SetupError& error) {
    if (!needs_interpreter()) {
      throw;
    }
    throw SetupError(fmt::format(
        "{} needs an interpreter, and packrun {}. Set PACKRUN_PYTHON to one with torch {}",
        users_code() ? "Python code" : "the worker", error.what(), PACKRUN_TORCH_VERSION));
  }
}

std::vector<Message> WorkerProcess::exchange() {
  drain_output();
  return channel_->exchange();
}

void WorkerProcess::add_readiness(std::vector<pollfd>& descriptors) const {
  descriptors.push_back(channel_->readiness());
  descriptors.push_back({output_.get(), POLLIN, 0});
}

std::string WorkerProcess::cause_of_death() {
  std::string cause = "the worker " + (hang_ ? hang_->description : describe(ending()));
  drain_output();
  if (const std::string words = log_.last_words(); !words.empty()) {
    cause += " after printing: " + words;
  }
  return cause;
}

void WorkerProcess::kill_if_hung(bool is_shared, const Watchdog::LimitOf& limit_of) {
  if (!hang_) {
    hang_ = watchdog_.look(*activity_, is_shared, limit_of);
  }
  if (hang_) {
    kill();
  }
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
