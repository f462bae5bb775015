#include "runner/slurm/requeue.h"

#include <fmt/format.h>

#include <csignal>

#include "runner/protocol/channel.h"
#include "runner/slurm/allocation.h"
#include "runner/support/errors.h"

namespace packrun::slurm {
namespace {

std::string carry_out(Continuation continuation, const JobId& job) {
  if (continuation == Continuation::stalled) {
    return "is not requeued, since no job got any further in this round. Submit it again with a "
           "longer --time";
  }
  if (continuation == Continuation::stopped) {
    return "was told to stop, so it is not requeued";
  }
  if (continuation != Continuation::requeued) {
    requeue(job, continuation == Continuation::requeue_ended);
  }
  return "is requeued, and goes on when it next starts";
}

}  // namespace

Continuation continuation_of(const RunEnd& end, const JobStatus& job, int restarts) {
  if (job.restarts > restarts) {
    return Continuation::requeued;
  }
  const bool is_running = job.state == "RUNNING";
  // Being preempted says nothing against the next round, so it needs no progress. A job that ended
  // later than its notice was cancelled by hand.
  if (job.preempt_time && (is_running || job.end_time == job.preempt_time)) {
    return is_running ? Continuation::requeue : Continuation::requeue_ended;
  }
  const bool is_out_of_time = is_running
                                  ? end.ending == Ending::warned || end.ending == Ending::deadline
                                  : job.reason == "TimeLimit";
  if (!is_out_of_time) {
    return Continuation::stopped;
  }
  if (!end.made_progress) {
    return Continuation::stalled;
  }
  return is_running ? Continuation::requeue : Continuation::requeue_ended;
}

std::string requeue_if_due(const RunEnd& end) {
  const JobId job = current_job().value_or(JobId{});
  // Slurm signals every process of a job, and squeue and scontrol inherit this mask.
  const sigset_t signals = stop_signal_set();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  JobStatus status{.state = "RUNNING"};
  try {
    status = status_of(job).value_or(status);
  } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch)
    // To take it for running is safe: Continuation::requeue does nothing to a job that is not.
  }
  try {
    return fmt::format("Slurm job {} {}.", job.number,
                       carry_out(continuation_of(end, status, restart_count()), job));
  } catch (const SetupError& error) {
    return fmt::format("Slurm job {} cannot be requeued: {}\nSubmit it again to go on.", job.number,
                       error.what());
  }
}

}  // namespace packrun::slurm
