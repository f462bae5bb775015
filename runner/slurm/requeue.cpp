#include "runner/slurm/requeue.h"

#include <fmt/format.h>

#include <csignal>
#include <fstream>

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
  if (continuation == Continuation::out_of_rounds) {
    return fmt::format(
        "is not requeued, since round {} is the last that --max-rounds allows. Submit "
        "it again to go on",
        restart_count() + 1);
  }
  if (continuation == Continuation::lost_too_often) {
    return "is not requeued, since it keeps losing a rank. See above for why, such as a lack of "
           "memory, and submit it again to go on";
  }
  if (continuation != Continuation::requeued) {
    requeue(job, continuation == Continuation::requeue_ended);
  }
  return "is requeued, and goes on when it next starts";
}

/// Adds this one, and returns how many there were before.
int count_lost_round(const std::filesystem::path& directory, const JobId& job) {
  const std::filesystem::path tally = directory / "slurm" / ("lost-" + job.number);
  std::error_code error;
  if (directory.empty() || !is_directory(directory, error)) {
    return restart_count();
  }
  create_directories(tally.parent_path(), error);
  std::ofstream(tally, std::ios::app) << '\n';
  const uintmax_t lines = file_size(tally, error);
  return error || lines == 0 ? restart_count() : static_cast<int>(lines) - 1;
}

Continuation without_limits(const RunEnd& end, const JobStatus& job) {
  const bool is_running = job.state == "RUNNING";
  // Being preempted says nothing against the next round, so it needs no progress. A job that ended
  // later than its notice was cancelled by hand.
  if (job.preempt_time && (is_running || job.end_time == job.preempt_time)) {
    return is_running ? Continuation::requeue : Continuation::requeue_ended;
  }
  if (is_running && end.ending == Ending::rank_lost) {
    return Continuation::requeue;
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

}  // namespace

Continuation continuation_of(const RunEnd& end, const JobStatus& job, int restarts,
                             const RequeueLimits& limits) {
  if (job.restarts > restarts) {
    return Continuation::requeued;
  }
  const Continuation wanted = without_limits(end, job);
  if (wanted != Continuation::requeue && wanted != Continuation::requeue_ended) {
    return wanted;
  }
  if (end.ending == Ending::rank_lost && !job.preempt_time &&
      limits.lost_rounds >= kMostLostRounds) {
    return Continuation::lost_too_often;
  }
  return restarts + 1 >= limits.most_rounds ? Continuation::out_of_rounds : wanted;
}

std::string requeue_if_due(const RunEnd& end, int64_t most_rounds,
                           const std::filesystem::path& directory) {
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
  const RequeueLimits limits{
      most_rounds, end.ending == Ending::rank_lost ? count_lost_round(directory, job) : 0};
  try {
    return fmt::format("Slurm job {} {}.", job.number,
                       carry_out(continuation_of(end, status, restart_count(), limits), job));
  } catch (const SetupError& error) {
    return fmt::format("Slurm job {} cannot be requeued: {}\nSubmit it again to go on.", job.number,
                       error.what());
  }
}

}  // namespace packrun::slurm
