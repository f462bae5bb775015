// Whether a batch job goes back into the queue when its run stops early.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "runner/coordinator/run_end.h"
#include "runner/slurm/queue.h"

namespace packrun::slurm {

enum class Continuation {
  requeue,        ///< unless it has been cancelled by then
  requeue_ended,  ///< Slurm has ended it, for its time limit or for another job
  requeued,       ///< Slurm has done so itself
  stalled,        ///< its time was up before it got any further, so it would go round for ever
  stopped,        ///< somebody meant it to stop
  out_of_rounds,
  lost_too_often,  ///< something may kill a rank in every round
};

inline constexpr int64_t kUsualMostRounds = 100;
inline constexpr int kMostLostRounds = 3;

struct RequeueLimits {
  int64_t most_rounds = kUsualMostRounds;
  int lost_rounds = 0;  ///< the earlier ones of this job that ended with a lost rank
};

/// `job` is what Slurm says now, and `restarts` the count that this round began with.
Continuation continuation_of(const RunEnd& end, const JobStatus& job, int restarts,
                             const RequeueLimits& limits = {});

/// Decides for the current job and acts, and returns what to tell the user. Call it last, since
/// Slurm ends a job that is requeued. A refusal by Slurm becomes the message. Lost ranks are
/// counted in the run's `directory`; if that is empty, every earlier round counts as lost.
std::string requeue_if_due(const RunEnd& end, int64_t most_rounds,
                           const std::filesystem::path& directory);

}  // namespace packrun::slurm
