#pragma once

#include <set>
#include <string>

#include "runner/coordinator/live_status.h"
#include "runner/views/status/job_labels.h"

namespace packrun::views {

/// Shows a run on standard error: bars on a terminal, and plain lines in a log. Of the errors that
/// share a cause it prints the first.
class ProgressDisplay final : public LiveStatus {
 public:
  ProgressDisplay(const Workload& workload, RunStore& store);
  ~ProgressDisplay() override;

  void on_added(JobIndex job) override;
  void on_note(JobIndex job, const std::string& note) override;
  void on_ended(JobIndex job, const JobOutcome& outcome) override;
  void on_tick() override;

 private:
  std::string overall() const;
  double fraction_done() const;
  void print_line(const std::string& line);
  void draw_bars();
  void erase_bars();

  JobLabels labels_;
  size_t manifest_jobs_;
  bool is_terminal_;
  double last_line_ = 0;  ///< by elapsed()
  std::set<std::string> error_causes_;
  std::set<std::string> note_causes_;
  int bar_lines_ = 0;
};

}  // namespace packrun::views
