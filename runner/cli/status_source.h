// Where a run stands: from its journals and locks, and from Slurm's queue.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "runner/cli/slurm_jobs.h"
#include "runner/record/run_reader.h"
#include "runner/views/status/run_status.h"

namespace packrun::cli {

class StatusSource {
 public:
  explicit StatusSource(RunDirectory directory) : directory_(std::move(directory)) {}

  /// Throws SetupError if the directory has neither a run nor a job that Slurm will start.
  views::RunStatus read();

  /// As of the last read(). Null until the run has started.
  const record::RunReader* run() const { return run_ ? &*run_ : nullptr; }

  /// How long to wait before the next read(), so as to take little of a login node's core.
  std::chrono::nanoseconds pause() const;

 private:
  void ask_slurm(const views::RunStatus& status);
  [[noreturn]] void refuse_unstarted() const;

  RunDirectory directory_;
  std::optional<record::RunReader> run_;
  std::vector<QueuedJob> queued_;
  std::optional<views::RunState> state_when_asked_;
  std::chrono::steady_clock::time_point next_question_;
  std::chrono::nanoseconds reading_time_{};
};

}  // namespace packrun::cli
