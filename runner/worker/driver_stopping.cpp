// The driver's part in saving a job, stopping it and resuming it.
#include <iostream>
#include <utility>

#include "runner/job/setting_views.h"
#include "runner/worker/driver.h"

namespace packrun::worker {
namespace {

std::string obstacle_to_checkpoints(const StartJob& order, const PluginModel& model) {
  if (!model.is_capturable()) {
    return "the model declares that it cannot be captured, so it may keep state on the host";
  }
  return order.may_save ? "" : "it did not repeat its steps when it was last resumed";
}

/// Keeps the job's next checkpoint from overwriting one that it could not use.
JobResumed set_aside(uint64_t index, const std::filesystem::path& file, const std::string& cause) {
  const std::filesystem::path unused = unused_checkpoint(file);
  std::error_code error;
  const bool is_repeat = std::filesystem::exists(unused, error);
  std::filesystem::rename(file, unused, error);
  return {index, is_repeat ? JobResumed::How::restarted_again : JobResumed::How::restarted,
          c10::str("it starts from its first step, since its checkpoint cannot be used: ", cause,
                   error ? "" : "; it is kept as " + unused.filename().string())};
}

void tell(const JobResumed& event, Channel& channel) {
  std::cerr << event.reason + '\n';
  channel.send(event);
}

}  // namespace

void Driver::stop(const StopJob& order) {
  for (Slot& slot : slots_) {
    if (slot.order.index == order.index && !slot.order.probe_only) {
      slot.stopping = order;
    }
  }
}

Activity Driver::withdraw(Slot& slot) {
  // Its plugin may yet crash the worker, and the blame would then fall on another job.
  if (slot.loading.job.valid() && !slot.loading.cancel() && !is_done(slot.loading.job)) {
    return Activity::none;
  }
  slot.loading = {};
  end(slot, JobStopped{slot.order.index});
  return Activity::quick;
}

void Driver::start_checkpoints(Slot& slot) {
  const StartJob& order = slot.order;
  const std::filesystem::path file = directory_.checkpoint(order.job.id);
  const std::string obstacle = obstacle_to_checkpoints(order, slot.job->model);
  const RunLimits limits(order.job.settings);
  slot.checkpointer = std::make_unique<Checkpointer>(
      Checkpointer::Order{file, order.job.id, order.inputs, limits.checkpoint_seconds,
                          slot.job->plan.arithmetic.deterministic, obstacle},
      *slot.running, *slot.lane, checkpoints_);
  slot.time_limit = slot.seconds() + limits.timeout_seconds;
  if (!order.resumes || !obstacle.empty()) {
    return;
  }
  slot.lane->wait();  // for the first values of the tensors that are about to be overwritten
  slot.pending_io =
      saver_.run([this, &slot, file, fresh = slot.checkpointer->snapshot(0)]() -> Continuation {
        std::variant<Snapshot, std::string> found = load_checkpoint(file, fresh, *device_);
        if (auto* saved = std::get_if<Snapshot>(&found)) {
          return [this, &slot, saved = std::move(*saved)]() mutable {
            slot.earlier_seconds = saved.header.seconds;
            if (const std::string change = slot.checkpointer->resume(std::move(saved));
                !change.empty()) {
              tell({slot.order.index, JobResumed::How::moved, change}, *channel_);
            }
          };
        }
        const JobResumed restart = set_aside(slot.order.index, file, std::get<std::string>(found));
        return [this, restart] { tell(restart, *channel_); };
      });
}

bool Driver::Slot::must_stand_still() const {
  return checkpointer->holds_job() || is_out_of_time() ||
         (stopping && !(stopping->keeps_state && checkpointer->needs_steps()));
}

void Driver::tend_checkpoints(Slot& slot) {
  using Event = Checkpointer::Event;
  Checkpointer& checkpointer = *slot.checkpointer;
  const uint64_t index = slot.order.index;
  const bool must_save = slot.stopping && slot.stopping->keeps_state;
  const Event event = checkpointer.update(must_save && !slot.has_saved_to_stop, slot.seconds());
  if (event == Event::not_repeated) {
    end(slot, JobSetBack{index, RetryCause::bad_checkpoint,
                         "its steps after the checkpoint gave other numbers than before, so the "
                         "model keeps state outside its tensors"});
    return;
  }
  if (event == Event::saved) {
    channel_->send(JobSaved{index, checkpointer.saved_fraction().value(),
                            checkpointer.saved_steps(), checkpointer.saved_seconds()});
    channel_->flush();
    slot.has_saved_to_stop = must_save;
  } else if (event == Event::failed && must_save) {
    slot.stopping.reset();
    slot.running->timer().disturb();
    channel_->send(StopRefused{index, checkpointer.problem()});
  } else if (event == Event::failed && !std::exchange(slot.has_missed_checkpoint, true)) {
    note(slot, "it gets no checkpoint: " + checkpointer.problem());
  }
  // Ending waits for the lane, which would hold up every other job if a kernel never ended.
  if (!slot.running->is_idle() || slot.running->is_over() || checkpointer.is_busy()) {
    return;
  }
  if (slot.is_out_of_time()) {
    end(slot,
        JobSetBack{index, RetryCause::timed_out,
                   c10::str("it ran for longer than its `timeout` of ",
                            RunLimits(slot.order.job.settings).timeout_seconds, " s, and was ",
                            static_cast<int>(100 * slot.running->fraction_done()), "% done")});
  } else if (slot.stopping && !must_save) {
    end(slot, JobStopped{index, false, slot.running->fraction_done()});
  } else if (slot.stopping && (slot.has_saved_to_stop || checkpointer.is_current())) {
    const std::optional<double> saved = checkpointer.saved_fraction();
    end(slot, JobStopped{index, saved.has_value(), saved.value_or(0)});
  }
}

void Driver::note(const Slot& slot, const std::string& text) {
  std::cerr << text + '\n';
  channel_->send(JobNote{slot.order.index, text});
}

}  // namespace packrun::worker
