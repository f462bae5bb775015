#include "runner/cli/status_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"

namespace packrun::cli {
namespace {

constexpr std::chrono::seconds kQueueInterval{15};  // Slurm's controller serves a whole site
constexpr std::chrono::seconds kLeastPause{1};
constexpr int kPauseFactor = 10;

/// The recorded command of a Slurm job works only inside one, and that of a share does only a part.
std::string advice_to_go_on(const views::RunStatus& status, const RunDirectory& directory) {
  constexpr const char* kLead = "The same command goes on with it: ";
  const std::optional<Submission> submission = read_submission(directory);
  if (submission && !submission->command.empty() &&
      (status.fact("slurm_job_id") == submission->job.number ||
       status.fact("slurm_array_job_id") == submission->job.number)) {
    const bool is_here = submission->folder == std::filesystem::current_path();
    return kLead + (is_here ? "" : "cd " + quote_for_shell(submission->folder) + " && ") +
           submission->command;
  }
  const std::string recorded = status.fact("command");
  const bool is_of_script = recorded.find(" --requeue") != std::string::npos;
  std::string command = recorded;
  for (const std::string& words : {std::string(" --requeue"), " --share=" + status.fact("share"),
                                   " --share " + status.fact("share")}) {
    if (const size_t at = command.find(words); at != std::string::npos) {
      command.erase(at, words.size());
    }
  }
  return command.empty() ? ""
                         : (is_of_script ? "Submit its script again, or run it here.\n" : "") +
                               (kLead + printable(command));
}

}  // namespace

views::RunStatus StatusSource::read() {
  using views::RunState;
  const auto start = std::chrono::steady_clock::now();
  if (run_) {
    run_->refresh();
  } else if (!record::has_yet_to_start(directory_)) {
    run_.emplace(directory_, record::Detail::jobs);
  }
  views::RunStatus status =
      run_ ? views::status_of(*run_) : views::RunStatus{.time = record::seconds_since_epoch()};
  reading_time_ = std::chrono::steady_clock::now() - start;
  ask_slurm(status);
  if (!queued_.empty()) {
    status.queue = describe(queued_);
    status.state = status.state == RunState::running ? RunState::running : RunState::queued;
  } else if (!run_) {
    if (!record::has_yet_to_start(directory_)) {
      return read();  // it has run meanwhile
    }
    refuse_unstarted();
  }
  status.advice = advice_to_go_on(status, directory_);
  return status;
}

void StatusSource::ask_slurm(const views::RunStatus& status) {
  using views::RunState;
  const auto now = std::chrono::steady_clock::now();
  const bool is_running = status.state == RunState::running;
  const bool was_so = std::exchange(state_when_asked_, status.state) == status.state;
  const auto is_ending = [](const QueuedJob& job) { return job.status.state == "COMPLETING"; };
  if (was_so && now < next_question_ && std::ranges::none_of(queued_, is_ending)) {
    return;
  }
  next_question_ = now + kQueueInterval;
  queued_.clear();
  if (is_running && status.shares == 0) {
    return;
  }
  static const record::Record kEmpty;
  const record::Record& record = run_ ? run_->record() : kEmpty;
  try {
    queued_ = queued_jobs(directory_, record);
  } catch (const std::runtime_error&) {
    return;  // as on a laptop that has a copy of the directory
  }
  // A job that has done its part is still in the queue for a moment.
  const auto has_launched = [&](const QueuedJob& job) {
    return std::ranges::any_of(record.launches(), [&](const record::Launched& launch) {
      const auto number = launch.provenance.find("slurm_job_id");
      return number != launch.provenance.end() && number->second == job.status.own_number;
    });
  };
  std::erase_if(queued_, [&](const QueuedJob& job) {
    return is_running ? job.status.state != "PENDING"
                      : status.state == RunState::finished && has_launched(job);
  });
}

void StatusSource::refuse_unstarted() const {
  const std::string start = "no run has started in " + directory_.root.string();
  const std::optional<Submission> submission = read_submission(directory_);
  if (!submission) {
    throw SetupError(printable(start + ", and nothing has been submitted"));
  }
  std::string why = "its log may say why";
  try {
    const std::optional<slurm::JobStatus> ended = slurm::status_of(submission->job);
    if (ended && ended->state == "FAILED" && !submission->has_log_elsewhere &&
        slurm_logs(directory_).empty()) {
      why = kNoLogAdvice;
    }
  } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): the guess stands
  }
  throw SetupError(printable(fmt::format("{}, and Slurm job {} is not in the queue; {}", start,
                                         submission->job.number, why)));
}

std::chrono::nanoseconds StatusSource::pause() const {
  return std::max<std::chrono::nanoseconds>(kLeastPause, reading_time_ * kPauseFactor);
}

}  // namespace packrun::cli
