// `packrun batch` stays beside its launcher, because the ranks cannot requeue a job once rank 0 is
// killed or frozen, and because srun's own status is 1 after any out-of-memory kill in its step.
//
// Rank 0 reports in marked lines on its standard output, which every launcher carries, also out of
// a container or from another node.
#pragma once

#include <cstdint>
#include <filesystem>
#include <thread>

#include "runner/support/subprocess.h"

namespace packrun::slurm {

/// Runs the command, passes on the signals that stop a run, and requeues the job if a rank is lost.
/// Returns the run's exit status.
int supervise(const Words& command, Variables environment, int64_t most_rounds);

/// A rank's end of that. It does nothing unless supervise() has started the process.
class SupervisorLink {
 public:
  /// Before any child is started, which would otherwise take itself for supervised.
  SupervisorLink();

  bool is_supervised() const { return is_supervised_; }

  // For rank 0.
  void start_heartbeat();
  void report_directory(const std::filesystem::path& directory) const;

  /// From rank 0 once every rank has answered to the end, or from one that cannot join the others.
  void report_status(int status) const;

 private:
  bool is_supervised_;
  std::jthread heart_;
};

}  // namespace packrun::slurm
