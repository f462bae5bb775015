#include "runner/keeper/running_command.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "runner/keeper/process_tree.h"
#include "runner/protocol/job_output.h"
#include "runner/support/subprocess.h"

namespace packrun::keeper {
namespace {

namespace fs = std::filesystem;

// From SIGTERM to SIGKILL. A run that is cut short waits 30 s for its jobs.
constexpr double kSavingSeconds = 25;
constexpr double kLeavingSeconds = 5;
constexpr double kLookSeconds = 0.04;
constexpr double kCommandProgressSeconds = 0.2;
constexpr int kMostNotes = 20;

/// Slurm sends SIGTERM to every process of a job, and the keeper's may come a little later.
bool takes_termination(std::chrono::milliseconds patience = {}) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  const timespec limit{0, std::chrono::nanoseconds(patience).count()};
  return ::sigtimedwait(&signals, nullptr, &limit) == SIGTERM;
}

bool tells_of_lacking_memory(std::string_view output) {
  constexpr std::array kSigns{"out of memory",        "OutOfMemoryError", "\nMemoryError",
                              "_ALLOC_FAILED",        "std::bad_alloc",   "RESOURCE_EXHAUSTED",
                              "can't allocate memory"};
  return std::ranges::any_of(
      kSigns, [&](const char* sign) { return output.find(sign) != std::string_view::npos; });
}

/// The kernel's count is the whole host's, so this says only that it may have been this command.
bool has_new_oom_kill() {
  static int64_t known = count_oom_kills();
  const int64_t count = count_oom_kills();
  return std::exchange(known, count) < count;
}

bool has_files_since(const fs::path& folder, fs::file_time_type time) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; entry->last_write_time(ignored) >= time) {
      return true;
    }
  }
  return false;
}

}  // namespace

RunningCommand::RunningCommand(StartJob order, Invoker& invoker, Channel& channel)
    : order_(std::move(order)),
      channel_(&channel),
      folder_(invoker.directory().job_folder(order_.job.id)),
      limits_(order_.job.settings),
      early_stop_(order_.job.settings),
      log_(invoker.directory().job_log(order_.job.id)),
      meter_(order_.wants_profile ? order_.command.gpu_uuid : "") {
  [[maybe_unused]] static const bool has_first_count = has_new_oom_kill();
  const RunDirectory& directory = invoker.directory();
  if (std::error_code no_parent; !create_directory(folder_, no_parent)) {
    create_directories(folder_);
  }
  metrics_.emplace(directory.job_metrics(order_.job.id), directory.earlier_metrics(order_.job.id),
                   folder_, [this](const std::string& fault) { note(fault); });
  takes_termination();  // one that came while there was no command
  start_ = std::chrono::steady_clock::now();
  start_on_disk_ = fs::file_time_type::clock::now() - std::chrono::milliseconds(20);
  next_look_ = kLookSeconds;
  try {
    root_ = invoker.start(order_, log_.inlet());
    has_processes_ = true;
  } catch (const std::system_error& error) {
    refusal_ = error.what();
  }
}

double RunningCommand::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void RunningCommand::stop() {
  reap();
  begin_to_end(Cause::stopped);
}

void RunningCommand::on_verdict(bool stops) {
  awaits_verdict_ = false;
  if (stops) {
    outcome_.state = JobState::stopped;
    begin_to_end(Cause::culled);
  }
  pass_on_metrics();
}

bool RunningCommand::advance() {
  reap();
  if (log_.drain()) {
    last_sign_of_life_ = seconds();
  }
  if (!has_processes_) {
    metrics_->read(/*has_ended=*/true);
    pass_on_metrics();
    if (!awaits_verdict_) {
      channel_->send(ending());
    }
    return !awaits_verdict_;
  }
  if (seconds() < next_look_) {
    return false;
  }
  next_look_ = seconds() + kLookSeconds;
  metrics_->read(/*has_ended=*/false);
  pass_on_metrics();
  if (cause_ != Cause::none) {
    terminate_next();
    return false;
  }
  watch_limits();
  if (const std::optional<CommandLoad> load = meter_.look(seconds())) {
    channel_->send(CommandMeasured{index(), *load, order_.wants_profile});
  }
  return false;
}

void RunningCommand::reap() {
  if (!has_processes_) {
    return;
  }
  int status = 0;
  pid_t child = 0;
  while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (child == root_ && !status_) {
      status_ = status;
      outcome_.seconds = seconds();
    }
  }
  has_processes_ = child == 0;
  const bool died_of_term = status_ && WIFSIGNALED(*status_) && WTERMSIG(*status_) == SIGTERM;
  if (cause_ == Cause::none &&
      takes_termination(std::chrono::milliseconds(died_of_term ? 200 : 0))) {
    cause_ = Cause::stopped;
    kill_at_ = seconds() + kSavingSeconds;
    for (const Process& process : descendants()) {
      terminated_.insert(process.id);  // a second SIGTERM could cut its saving short
    }
  }
  if (has_processes_ && (cause_ == Cause::none ? status_.has_value() : seconds() >= kill_at_)) {
    kill_descendants();
    has_processes_ = false;
  }
}

void RunningCommand::begin_to_end(Cause cause) {
  if (has_processes_ && cause_ == Cause::none) {
    cause_ = cause;
    kill_at_ = seconds() + (cause == Cause::stopped ? kSavingSeconds : kLeavingSeconds);
    terminate_next();
  }
}

/// A script's helpers, such as those of a DataLoader, must live while it saves. So a process gets
/// SIGTERM only when its parent is gone, or is a shell, which passes nothing on.
void RunningCommand::terminate_next() {
  constexpr std::array<std::string_view, 5> kShells{"sh", "bash", "dash", "zsh", "ksh"};
  std::set<pid_t> passing{::getpid()};
  for (const Process& process : descendants()) {
    if (!passing.contains(process.parent)) {
      continue;
    }
    // The process of a script bears the script's name.
    std::error_code ignored;
    const std::string program =
        fs::read_symlink(fmt::format("/proc/{}/exe", process.id), ignored).filename();
    const bool is_shell = std::ranges::count(kShells, program) > 0;
    // What a shell starts after its SIGTERM is its way of saving.
    if (terminated_.insert(process.id).second) {
      ::kill(process.id, SIGTERM);
      ::kill(process.id, SIGCONT);
      if (is_shell) {
        passing.insert(process.id);
      }
    }
  }
}

void RunningCommand::watch_limits() {
  if (metrics_->has_grown()) {
    last_sign_of_life_ = seconds();
  }
  if (seconds() > limits_.timeout_seconds) {
    begin_to_end(Cause::timed_out);
  } else if (order_.job.settings.has("hang_timeout") &&
             seconds() - last_sign_of_life_ > limits_.hang_seconds) {
    begin_to_end(Cause::hung);
  }
}

/// No line behind a validation counts until that has been judged, so a job's numbers do not depend
/// on how soon it could be stopped.
void RunningCommand::pass_on_metrics() {
  const int64_t steps_before = outcome_.steps_done;
  while (!awaits_verdict_ && outcome_.state != JobState::stopped) {
    std::optional<HistoryPoint> point = metrics_->take();
    if (!point) {
      break;
    }
    outcome_.steps_done = point->step;
    for (const auto& [name, value] : point->metrics) {
      outcome_.metrics[name] = value;
    }
    point->metrics.erase("step");
    point->metrics.erase("epoch");
    channel_->send(JobReached{index(), *point});
    if (const auto score = point->metrics.find(early_stop_.goal.metric);
        score != point->metrics.end()) {
      judge(score->second);
    }
  }
  if (outcome_.steps_done > steps_before && has_processes_ && seconds() >= next_progress_) {
    next_progress_ = seconds() + kCommandProgressSeconds;
    channel_->send(JobProgress{index(), 0, outcome_.steps_done, seconds(), meter_.has_gpu_load()});
  }
}

void RunningCommand::judge(double score) {
  ++validations_;
  if (early_stop_.method == EarlyStop::Method::asha) {
    awaits_verdict_ = true;
    channel_->send(AskVerdict{index(), validations_});
  } else if (early_stop_.method == EarlyStop::Method::patience) {
    if (early_stop_.improves(score, best_score_)) {
      best_score_ = score;
      misses_ = 0;
    } else if (++misses_ >= early_stop_.patience) {
      outcome_.state = JobState::stopped;
      begin_to_end(Cause::culled);
    }
  }
}

void RunningCommand::note(const std::string& text) {
  if (++notes_ <= kMostNotes) {
    log_.add_note(text + (notes_ == kMostNotes ? " (no more such faults are reported)" : ""));
    channel_->send(JobNote{index(), text});
  }
}

Message RunningCommand::ending() {
  if (cause_ != Cause::none) {
    outcome_.seconds = seconds();
  }
  if (outcome_.state != JobState::stopped) {
    if (cause_ == Cause::stopped) {
      return JobStopped{index(), has_files_since(folder_, start_on_disk_)};
    }
    if (cause_ == Cause::timed_out) {
      return AttemptFailed{
          index(), RetryCause::timed_out,
          fmt::format("it ran for longer than its `timeout` of {:g} s", limits_.timeout_seconds)};
    }
    if (cause_ == Cause::hung || status_ != 0) {
      return failure(outcome_);
    }
  }
  if (early_stop_.method != EarlyStop::Method::none && validations_ == 0) {
    note(fmt::format("it never logged `{}`, so `early_stop` had nothing to go by",
                     early_stop_.goal.metric));
  }
  if (const std::optional<CommandLoad> load = meter_.last_look(seconds())) {
    channel_->send(CommandMeasured{index(), *load, /*is_of_gpu=*/true});
  }
  return JobEnded{index(), outcome_};
}

Message RunningCommand::failure(JobOutcome outcome) const {
  const int status = status_.value_or(0);
  const bool has_crashed = WIFSIGNALED(status);
  outcome.state = JobState::failed;
  outcome.failure = has_crashed ? "crash" : "error";
  if (!refusal_.empty()) {
    outcome.error = refusal_;
  } else if (cause_ == Cause::hung) {
    outcome.failure = "hang";
    outcome.error =
        fmt::format("the command printed and logged nothing for its `hang_timeout` of {:g} s",
                    limits_.hang_seconds);
  } else {
    outcome.error = "the command " + describe_status(status);
  }
  if (const std::string words = last_words(log_.recent()); !words.empty()) {
    outcome.error += " after printing: " + words;
  }
  // A shell gives 128 and the number of the signal that ended its child.
  const bool was_killed = (has_crashed ? WTERMSIG(status) : WEXITSTATUS(status) - 128) == SIGKILL;
  if (cause_ == Cause::none &&
      (tells_of_lacking_memory(log_.recent()) || (was_killed && has_new_oom_kill()))) {
    return AttemptFailed{index(), RetryCause::out_of_memory, outcome.error};
  }
  return JobEnded{index(), std::move(outcome)};
}

}  // namespace packrun::keeper
