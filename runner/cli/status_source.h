// Finding out where a run stands: from its journal and Slurm's queue.
#pragma once

#include <chrono>
#include <optional>

#include "runner/slurm/queue.h"
#include "runner/views/status/run_status.h"

namespace packrun::cli {

/// Lets `status` follow the job before it has started.
void note_submission(const RunDirectory& directory, const slurm::JobId& job);

class StatusSource {
 public:
  explicit StatusSource(RunDirectory directory) : directory_(std::move(directory)) {}

  /// Throws SetupError if the directory has neither a run nor a job that Slurm will start.
  views::RunStatus read();

 private:
  bool is_queued(const views::RunStatus& status, const std::optional<slurm::JobId>& submitted);

  RunDirectory directory_;
  std::optional<record::RunReader> run_;
  std::string queue_text_;
  std::chrono::steady_clock::time_point next_question_;
};

}  // namespace packrun::cli
