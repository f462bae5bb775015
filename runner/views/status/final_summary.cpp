#include "runner/views/status/final_summary.h"

#include <fmt/format.h>
#include <unistd.h>

#include <map>

#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/views/status/packing_saving.h"
#include "runner/views/status/status_text.h"

namespace packrun::views {
namespace {

constexpr double kLeastSavingSeconds = 0.1;

/// A line for each entry that has taken the best of others.
std::string winners_text(const record::Record& record) {
  std::map<std::string, std::string> by_entry;
  for (const auto& [time, decided] : record.decisions()) {
    const record::JobRecord* job = decided.action == "choose" ? record.find(decided.job) : nullptr;
    if (job != nullptr && job->is_listed) {
      by_entry[job->job.name] = decided.reason;
    }
  }
  std::string text;
  for (const auto& [name, reason] : by_entry) {
    text += printable(fmt::format("For {}, {}.", name, reason)) + '\n';
  }
  return text;
}

}  // namespace

FinalSummary::FinalSummary(std::string name, std::filesystem::path directory)
    : name_(std::move(name)), directory_(std::move(directory)) {}

void FinalSummary::sum_up(const LiveStatus& progress, const Backlog& backlog,
                          const record::Record& record) {
  counts_ = fmt::format("{} done", progress.count(JobState::done));
  const auto add = [&](size_t count, const char* what) {
    counts_ += count > 0 ? fmt::format(", {} {}", count, what) : "";
  };
  add(progress.count(JobState::stopped), "stopped early");
  add(progress.count(JobState::diverged), "diverged");
  add(progress.count(JobState::failed), "failed (--retry-failed tries again)");
  add(progress.count(JobState::skipped), "skipped");
  add(backlog.finished, "finished earlier (--rerun runs them again)");
  add(backlog.failed, "failed earlier (--retry-failed tries them again)");
  add(progress.jobs() - progress.ended(), "left");

  RunStatus status = status_of(record, std::nullopt);
  details_ = winners_text(record);
  if (!details_.empty()) {
    status.standing.best.clear();  // one lucky fold would seem to contradict the best mean
  }
  details_ = earlier_work_text(status) + details_;
  details_ += standing_text(status.standing, directory_, Painter(STDERR_FILENO));
  if (const double saved = seconds_saved_by_packing(record); saved >= kLeastSavingSeconds) {
    details_ += fmt::format("Packing saved about {} over one job at a time (an estimate).\n",
                            format_duration(saved));
  }
}

std::string FinalSummary::text(bool is_interrupted, double seconds) const {
  return fmt::format("{}: {}, in {}\n{}{}\n", printable(name_), counts_, format_duration(seconds),
                     details_,
                     is_interrupted ? "Interrupted. The same command runs the jobs that are left."
                                    : "To see the results: " + command_on("results", directory_));
}

}  // namespace packrun::views
