// The coordinator's part in what goes wrong: who is charged, and who runs again.
#include <fmt/format.h>

#include "runner/coordinator/coordinator_loop.h"
#include "runner/job/setting_views.h"

namespace packrun {

void Coordinator::on(const JobSaved& message) {
  note_checkpoint(message.index, message.fraction);
  ledger_.job_saved(id_of(message.index), {message.fraction, message.steps_done, message.seconds});
}

void Coordinator::note_checkpoint(JobIndex job, double fraction) {
  made_progress_ = checkpoints_.on_saved(job, fraction) || made_progress_;
  inquest_.on_saved(job);
}

void Coordinator::drop_checkpoint(JobIndex job) {
  checkpoints_.remove(job);
  ledger_.job_saved(id_of(job), {});
}

bool Coordinator::fails_for_changed_input(JobIndex job, uint64_t round) {
  const std::string file = ledger_.changed_input(id_of(job), round);
  if (file.empty()) {
    return false;
  }
  drop_checkpoint(job);  // which may hold steps on either version
  end({job,
       {JobState::failed,
        file + " changed during the run. The same command runs the job on the file as it is then",
        cluster_.now() - running_.at(job).since}});
  return true;
}

void Coordinator::on(const JobResumed& message) {
  const bool has_moved = message.how == JobResumed::How::moved;
  record(message.index, running_.at(message.index).device, has_moved ? "resume" : "restart",
         message.reason);
  observer_.on_note(message.index, message.reason);
  if (!has_moved) {
    ledger_.job_saved(id_of(message.index), {});
  }
  // Only once, or a job that can never use its checkpoints would be requeued for ever.
  if (message.how == JobResumed::How::restarted) {
    checkpoints_.on_restarted(message.index);
  }
}

bool Coordinator::tries_again(const JobEnded& failure) {
  const JobIndex job = failure.index;
  const int64_t allowed = 1 + RunLimits(workload_.jobs[job].settings).retries;
  const int attempt = 1 + ledger_.retries_used(id_of(job));
  if (attempt >= allowed) {
    return false;
  }
  send_back(job,
            fmt::format("attempt {} of {} failed: {}", attempt, allowed, failure.outcome.error),
            /*is_charged=*/true);
  made_progress_ = true;
  next_sync_ = 0;
  return true;
}

void Coordinator::charge(JobIndex job, const char* failure, const std::string& error) {
  on(JobEnded{job,
              {.state = JobState::failed,
               .error = error,
               .seconds = cluster_.now() - running_.at(job).since,
               .failure = failure}});
}

void Coordinator::on(const JobSetBack& message) {
  const JobIndex job = message.index;
  const DeviceIndex device = running_.at(job).device;
  const std::string& cause = message.message;
  switch (message.setback) {
    case RetryCause::not_capturable:
      explain_eagerness(job, device, cause);
      scheduler_.on_returned(job, Retry::in_own_process);
      note_return(job);
      break;
    case RetryCause::out_of_memory:
      checkpoints_.on_worker_died(job);
      if (inquest_.convicts_of_memory(job, device)) {
        charge(job, "memory", "it ran out of memory, even with the device to itself: " + cause);
      } else {
        send_back(job, "it will run again, with more room: " + cause);
      }
      break;
    case RetryCause::timed_out:
      if (tries_again({job, {JobState::failed, cause}})) {
        drop_checkpoint(job);  // which holds the time that was used up
      } else {
        charge(job, "timeout", cause);
      }
      break;
    case RetryCause::bad_checkpoint:
      unrepeatable_.insert(job);
      drop_checkpoint(job);
      send_back(job, "it starts again from its first step: " + cause);
      break;
    case RetryCause::cannot_write:
      send_back(job, "it will run again: " + cause);
      on(Interrupted{cause});
      break;
  }
}

void Coordinator::on(const WorkerDied& death) {
  const JobIndex first = death.jobs.front();
  const DeviceIndex device = running_.at(first).device;
  for (const JobIndex job : death.jobs) {
    checkpoints_.on_worker_died(job);
  }
  const bool lacks_device = death.cause == WorkerDied::Cause::no_device;
  const bool is_excused = lacks_device || scheduler_.is_retired(device);
  if (!is_excused && inquest_.is_job_at_fault(death, device)) {
    charge(first, death.hung ? "hang" : "crash", death.message);
    return;
  }
  for (const JobIndex job : death.jobs) {
    send_back(job, "it will run again, and is not charged: " + death.message);
  }
  if (lacks_device && !scheduler_.is_retired(device) && !retire(device, first, death.message)) {
    on(Interrupted{death.message});
  }
}

bool Coordinator::retire(DeviceIndex index, JobIndex job, const std::string& cause) {
  if (!scheduler_.retire(index)) {
    return false;
  }
  inquest_.on_retired(index);
  const std::string reason = name_of_device(index) + " is taken out of use: " + cause;
  record(job, index, "retire", reason);
  observer_.on_note(job, reason);
  return true;
}

void Coordinator::send_back(JobIndex job, const std::string& reason, bool is_charged) {
  record(job, running_.at(job).device, "requeue", reason);
  observer_.on_note(job, reason);
  scheduler_.on_returned(job, Retry::as_before);
  note_return(job, is_charged ? reason : "");
}

}  // namespace packrun
