#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runner/coordinator/coordinator.h"
#include "runner/record/record.h"
#include "runner/views/status/job_labels.h"
#include "runner/views/status/time_left.h"

namespace packrun::cli {

/// Shows a run on standard error: bars on a terminal, and plain lines in a log. Of the errors that
/// share a cause it prints the first. It also keeps `packrun status` informed.
class Progress final : public RunObserver {
 public:
  /// The first two must outlive it, and the store must have begun the launch.
  Progress(const Workload& workload, RunStore& store, RunDirectory directory);
  ~Progress() override;

  void on_progress(JobIndex job, double fraction) override;
  void on_returned(JobIndex job) override;
  void on_note(JobIndex job, const std::string& note) override;
  void on_ended(JobIndex job, const JobOutcome& outcome) override;
  void on_tick() override;

  size_t count(JobState state) const;
  size_t jobs_left() const { return jobs_->size() - ended_; }

 private:
  using Clock = std::chrono::steady_clock;

  const record::JobRecord& record_of(JobIndex job) const;
  std::string label(JobIndex job) const;
  double elapsed() const;
  std::string overall() const;
  void publish();
  double fraction_done() const;
  void print_line(const std::string& line);
  void draw_bars();
  void erase_bars();

  const std::vector<Job>* jobs_;
  RunStore* store_;
  RunDirectory directory_;
  views::JobLabels labels_;
  views::TimeLeft time_left_;
  std::optional<double> seconds_left_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_line_ = start_;
  Clock::time_point next_publishing_ = start_;
  Clock::time_point next_note_ = start_;
  std::map<JobState, size_t> counts_;
  size_t ended_ = 0;
  std::set<std::string> error_causes_;
  std::set<std::string> note_causes_;
  int bar_lines_ = 0;
};

}  // namespace packrun::cli
