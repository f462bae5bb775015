#include "runner/record/run_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <fstream>
#include <mutex>
#include <random>
#include <set>
#include <sstream>

#include "runner/record/fact_file.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/text/printable.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::string_view kPrefix = "lock.";
constexpr size_t kTokenBytes = 16;
constexpr int kMostBackOffMilliseconds = 200;

/// Equal for processes that know each other by the same pids. Empty if that cannot be told.
std::string this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const fs::path pids = fs::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : printable(host_name()) + ' ' + boot + ' ' + pids.string();
}

/// When the process started, which tells it from a later one with its pid. Empty if it has ended.
std::string start_of_process(const std::string& pid) {
  constexpr int kStartField = 22;
  std::string line;
  std::getline(std::ifstream("/proc/" + pid + "/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));  // the name may hold anything
  std::string field;
  if (!(fields >> field) || field == "Z" || field == "X") {
    return "";
  }
  for (int index = 3; index < kStartField; ++index) {
    fields >> field;
  }
  return field;
}

/// /proc may be mounted so as to hide other users' processes.
bool is_hidden(const std::string& pid) {
  const double number = number_in(pid);
  return number > 0 && !fs::exists("/proc/" + pid) && ::kill(static_cast<pid_t>(number), 0) != 0 &&
         errno == EPERM;
}

/// None if the file is gone. Opening makes a network file system ask its server.
std::optional<struct stat> fresh_status(const fs::path& file) {
  const FileDescriptor descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if ((descriptor.is_open() ? ::fstat(descriptor.get(), &status) : ::stat(file.c_str(), &status)) ==
      0) {
    return status;
  }
  if (errno != ENOENT && errno != ESTALE) {
    throw_errno("cannot read " + file.string());
  }
  return std::nullopt;
}

double heartbeat_of(const struct stat& status) {
  return static_cast<double>(status.st_mtim.tv_sec) +
         static_cast<double>(status.st_mtim.tv_nsec) / 1e9;
}

/// It needs no room on the disk. The time is this host's, as a file server's is more often wrong.
void beat(const fs::path& file) {
  std::array<timespec, 2> now{};
  ::clock_gettime(CLOCK_REALTIME, now.data());
  now[1] = now[0];
  if (::utimensat(AT_FDCWD, file.c_str(), now.data(), 0) != 0) {
    ::utimensat(AT_FDCWD, file.c_str(), nullptr, 0);  // where the file is not counted as ours
  }
}

void announce(const fs::path& file) {
  replace_file(file, [&](const fs::path& temporary) {
    const FileDescriptor descriptor = open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    const std::string pid = std::to_string(::getpid());
    struct stat status {};
    ::fstat(descriptor.get(), &status);
    write_all(descriptor,
              fact_text({{"host", host_name()},
                         {"inode", std::to_string(status.st_ino)},
                         {"machine", this_machine()},
                         {"pid", pid},
                         {"process_start", start_of_process(pid)},
                         {"slurm_cluster", text_variable("SLURM_CLUSTER_NAME")},
                         {"slurm_job", text_variable("SLURM_JOB_ID")},
                         {"slurm_restarts", text_variable("SLURM_RESTART_COUNT")}}),
              file);
  });
  beat(file);
}

std::set<fs::path> lock_files(const fs::path& folder) {
  std::set<fs::path> files;
  // That of a share goes when its journal is joined to the run's.
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    throw std::system_error(error, "cannot read " + folder.string());
  }
  for (const fs::path& file : entries) {
    const std::string name = file.filename();
    if (name.starts_with(kPrefix) && name.size() == kPrefix.size() + kTokenBytes &&
        name.find_first_not_of("0123456789abcdef", kPrefix.size()) == std::string::npos) {
      files.insert(file);
    }
  }
  return files;
}

fs::path stop_request_for(fs::path file) {
  return file += ".stop";
}

struct Sighting {
  LockHolder holder;
  bool is_certain = false;
  bool is_earlier_round = false;  ///< of this process's own Slurm job
};

std::optional<Sighting> look_at(const fs::path& file, const LockTimes& times) {
  Facts facts = read_facts(file);
  const std::optional<struct stat> status = fresh_status(file);
  if (!status) {
    return std::nullopt;
  }
  Sighting seen{{facts["host"], facts["pid"], facts["slurm_job"], heartbeat_of(*status)}};
  LockHolder& holder = seen.holder;
  holder.file = file;
  if (!facts["machine"].empty() && facts["machine"] == this_machine() && !is_hidden(holder.pid)) {
    holder.is_alive = start_of_process(holder.pid) == facts["process_start"];
    // A copy of a live run's directory has a copy of its file, which nobody touches.
    seen.is_certain = !holder.is_alive || facts["inode"] == std::to_string(status->st_ino);
  }
  if (!seen.is_certain) {
    holder.is_alive = Seconds(seconds_since_epoch() - holder.heartbeat) < times.silence;
  }
  seen.is_earlier_round = !holder.slurm_job.empty() &&
                          holder.slurm_job == text_variable("SLURM_JOB_ID") &&
                          facts["slurm_cluster"] == text_variable("SLURM_CLUSTER_NAME") &&
                          number_in('0' + facts["slurm_restarts"]) <
                              number_in('0' + text_variable("SLURM_RESTART_COUNT"));
  return seen;
}

/// Watches until the heart beats, the file goes, or the silence is long enough.
bool shows_life(const fs::path& file, const LockHolder& holder, const LockTimes& times) {
  const Seconds age(seconds_since_epoch() - holder.heartbeat);
  const auto end = std::chrono::steady_clock::now() +
                   std::clamp<Seconds>(times.silence - age, times.least_watch, times.silence);
  for (bool is_last = false; !is_last; std::this_thread::sleep_for(times.beat / 10)) {
    is_last = std::chrono::steady_clock::now() >= end;
    const std::optional<struct stat> status = fresh_status(file);
    if (!status || heartbeat_of(*status) != holder.heartbeat) {
      return status.has_value();
    }
  }
  return false;
}

}  // namespace

std::string LockHolder::description() const {
  if (host.empty()) {
    return "an unknown process";
  }
  return printable(fmt::format("process {} on {}{}", pid, host,
                               slurm_job.empty() ? "" : ", Slurm job " + slurm_job));
}

void LockHolder::ask_to_stop() const {
  open_file(stop_request_for(file), O_WRONLY | O_CREAT);
}

std::optional<LockHolder> find_lock_holder(const fs::path& folder) {
  std::optional<LockHolder> found;
  for (const fs::path& file : lock_files(folder)) {
    if (const auto seen = look_at(file, {}); seen && (!found || seen->holder.is_alive)) {
      found = seen->holder;
    }
  }
  return found;
}

RunLock::RunLock(const fs::path& folder, const WaitNotice& on_wait, const LockTimes& times) {
  std::random_device random;
  file_ = folder / fmt::format("{}{:08x}{:08x}", kPrefix, random(), random());
  while (!try_to_take(on_wait, times)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % kMostBackOffMilliseconds));
  }
  // A thread, so that a long rewriting of results.h5 does not look like death.
  heart_ = std::jthread([this, period = times.beat](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    while (!pause.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      beat(file_);
      if (::unlink(stop_request_for(file_).c_str()) == 0) {
        ::kill(::getpid(), SIGTERM);
      }
    }
  });
}

RunLock::~RunLock() {
  ::unlink(file_.c_str());
  ::unlink(stop_request_for(file_).c_str());
}

bool RunLock::try_to_take(const WaitNotice& on_wait, const LockTimes& times) {
  const fs::path folder = file_.parent_path();
  const std::set<fs::path> others = lock_files(folder);
  for (const fs::path& file : others) {
    const std::optional<Sighting> seen = look_at(file, times);
    if (!seen) {
      continue;
    }
    const LockHolder& holder = seen->holder;
    const bool needs_watching = !seen->is_certain && !seen->is_earlier_round;
    if (needs_watching && on_wait) {
      on_wait(fmt::format("{} is locked by {}; watching for up to {:.0f} s whether that is alive",
                          folder.string(), holder.description(), Seconds(times.silence).count()));
    }
    if (needs_watching ? shows_life(file, holder, times) : seen->is_certain && holder.is_alive) {
      throw LockedError(fmt::format(
          "another packrun is running in {} ({}); wait for it, or choose another --output",
          folder.string(), holder.description()));
    }
    was_taken_on_presumption_ |= !seen->is_certain;
  }
  announce(file_);
  std::set<fs::path> now = lock_files(folder);
  now.erase(file_);
  if (!std::ranges::includes(others, now)) {
    fs::remove(file_);  // another came at the same moment, and may have seen this one too
    return false;
  }
  for (const fs::path& file : now) {
    fs::remove(file);
    fs::remove(stop_request_for(file));
  }
  return true;
}

void RunLock::check() const {
  if (!fresh_status(file_)) {
    throw std::runtime_error(fmt::format(
        "this run has lost its lock on {}: another run took it over, or the directory was moved or "
        "removed. It writes no more there",
        file_.parent_path().string()));
  }
}

double seconds_since_epoch() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace packrun::record
