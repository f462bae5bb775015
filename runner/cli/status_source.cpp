#include "runner/cli/status_source.h"

#include <fmt/format.h>

#include "runner/record/fact_file.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;
using views::RunState;
using views::RunStatus;

constexpr std::chrono::seconds kQueueInterval{15};  // Slurm's controller serves a whole site

fs::path submission_file(const RunDirectory& directory) {
  return directory.root / "slurm" / "submitted";
}

std::optional<slurm::JobId> submitted_job(const RunDirectory& directory) {
  record::Facts facts = record::read_facts(submission_file(directory));
  return facts["job"].empty() ? std::nullopt
                              : std::optional(slurm::JobId{facts["job"], facts["cluster"]});
}

/// None also where Slurm cannot be asked, as on a laptop that has a copy of the directory.
std::optional<slurm::JobStatus> unfinished(const slurm::JobId& job) {
  try {
    const std::optional<slurm::JobStatus> found = slurm::status_of(job);
    return found && !found->is_over() ? found : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::string describe(const slurm::JobId& job, const slurm::JobStatus& found) {
  return printable(fmt::format("Slurm job {} is {}{}", job.number, found.state,
                               found.reason == "None" ? "" : ": " + found.reason));
}

}  // namespace

void note_submission(const RunDirectory& directory, const slurm::JobId& job) {
  record::write_fleeting_file(submission_file(directory),
                              record::fact_text({{"cluster", job.cluster}, {"job", job.number}}));
}

RunStatus StatusSource::read() {
  const std::optional<slurm::JobId> submitted = submitted_job(directory_);
  const bool has_yet_to_start = submitted && !fs::exists(directory_.journal());
  if (run_) {
    run_->refresh();
  } else if (!has_yet_to_start) {
    run_.emplace(directory_, record::Detail::jobs);
  }
  RunStatus status =
      run_ ? views::status_of(*run_) : RunStatus{.time = record::seconds_since_epoch()};
  if (status.state == RunState::running) {
    queue_text_.clear();
  } else if (is_queued(status, submitted)) {
    status.state = RunState::queued;
    status.queue = queue_text_;
  } else if (has_yet_to_start) {
    throw SetupError(printable(fmt::format(
        "no run has started in {}, and Slurm job {} is not in the queue; its log may say why",
        directory_.root.string(), submitted->number)));
  }
  return status;
}

bool StatusSource::is_queued(const RunStatus& status,
                             const std::optional<slurm::JobId>& submitted) {
  const auto now = std::chrono::steady_clock::now();
  if (!queue_text_.empty() && now < next_question_) {
    return true;
  }
  queue_text_.clear();
  next_question_ = now + kQueueInterval;
  const slurm::JobId last{status.fact("slurm_job_id"), ""};
  const bool is_finished = status.state == RunState::finished;
  if (submitted && !(is_finished && submitted->number == last.number)) {
    if (const auto found = unfinished(*submitted)) {
      queue_text_ = describe(*submitted, *found);
    }
  }
  if (queue_text_.empty() && !is_finished && !last.number.empty()) {
    // An allocation that goes on without the run, such as a shell's, will not start it again.
    const auto found = unfinished(last);
    if (found && found->restarts > record::number_in(status.fact("slurm_restart_count"))) {
      queue_text_ = describe(last, *found);
    }
  }
  return !queue_text_.empty();
}

}  // namespace packrun::cli
