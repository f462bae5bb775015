#include "runner/worker/driver.h"

#include <ATen/ops/cat.h>

#include <cstdlib>
#include <iostream>
#include <system_error>

#include "runner/protocol/job_output.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/file_hash.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/running/timing.h"
#include "runner/worker/state/weights.h"

namespace packrun::worker {
namespace {

using namespace std::chrono_literals;

constexpr auto kPauseWhileBusy = 100us;
constexpr auto kPauseWhileIdle = 60s;
// Memory is cached for each lane apart, so that of a larger job is given back when it ends.
constexpr int64_t kCachedMemoryDivisor = 40;
constexpr int kDeviceFaultStatus = 70;
// More jobs fill each other's gaps, and a second lane for each would only cost time and memory.
constexpr size_t kMostOverlappingJobs = 4;

bool is_overlap_allowed() {
  const char* setting = std::getenv("PACKRUN_OVERLAP");  // NOLINT(concurrency-mt-unsafe)
  return setting == nullptr || std::string_view(setting) != "0";
}

}  // namespace

Driver::Driver(Channel& channel, const AssignWorker& assignment, DataCache data)
    : channel_(&channel),
      directory_{assignment.run_directory},
      has_lanes_(assignment.has_lanes),
      may_overlap_(is_overlap_allowed()),
      progress_seconds_(assignment.progress_seconds),
      device_(assignment.gpu == kCpu ? open_cpu() : open_gpu(assignment.gpu)),
      loader_(std::move(data), *device_) {}

void Driver::accept(StartJob order) {
  const bool is_preloaded = preloading_.job.valid() && preloaded_index_ == order.index;
  auto loading = is_preloaded ? std::move(preloading_) : loader_.load(order.index, order.job);
  slots_.push_back({std::move(order), std::move(loading)});
}

void Driver::preload(PreloadJob hint) {
  preloaded_index_ = hint.index;
  preloading_ = loader_.load(hint.index, std::move(hint.job));
}

void Driver::hear(const Verdict& verdict) {
  for (Slot& slot : slots_) {
    if (slot.order.index == verdict.index && slot.running) {
      slot.running->stopper().receive_verdict(verdict.step, verdict.stops);
    }
  }
}

std::chrono::microseconds Driver::turn() {
  // Every lane is filled first. Then one job may be slow, so that starts are staggered.
  bool is_active = false;
  std::vector<std::list<Slot>::iterator> blocked;
  for (auto slot = slots_.begin(); slot != slots_.end(); ++slot) {
    const Activity activity = advance_job(*slot, {});
    is_active = is_active || activity == Activity::quick;
    if (activity == Activity::blocked) {
      blocked.push_back(slot);
    }
  }
  for (const auto slot : blocked) {
    prefill_other_streams(*slot);
    if (advance_job(*slot, {.may_be_slow = true}) != Activity::none) {
      is_active = true;
      slots_.splice(slots_.end(), slots_, slot);  // so that each gets to be slow in turn
      break;
    }
  }
  slots_.remove_if([](const Slot& slot) { return slot.ended; });
  report_progress();
  publish_slowest_lane();
  if (is_active) {
    return 0us;
  }
  return slots_.empty() ? kPauseWhileIdle : kPauseWhileBusy;
}

void Driver::prefill_other_streams(const Slot& slow_one) {
  const double seconds = slow_one.running ? slow_one.running->slow_seconds() : 0;
  for (Slot& other : slots_) {
    if (seconds > 0 && &other != &slow_one && other.running) {
      advance_job(other, {.absence_seconds = seconds});
    }
  }
}

Activity Driver::advance_job(Slot& slot, TurnBudget budget) {
  const ActivityScope scope(own_activity().driver, slot.order.index);
  const PrintingAs printing(slot.order.job.id);
  try {
    return slot.ended ? Activity::none : step(slot, budget);
  } catch (const std::exception& error) {
    fail(slot, error);
    return Activity::quick;
  }
}

Activity Driver::step(Slot& slot, TurnBudget budget) {
  if (slot.pending_io.valid()) {
    if (!is_done(slot.pending_io)) {
      return Activity::none;
    }
    slot.pending_io.get()();
    return Activity::quick;
  }
  if (slot.running) {
    return drive(slot, budget);
  }
  // Only by resuming does a job learn whether it has state to keep.
  if (slot.stopping && !(slot.stopping->keeps_state && slot.order.resumes)) {
    return withdraw(slot);
  }
  if (!slot.job && !is_done(slot.loading.job)) {
    return Activity::none;
  }
  if (!budget.may_be_slow) {
    return Activity::blocked;
  }
  return set_up(slot) ? Activity::slow : Activity::none;
}

Activity Driver::drive(Slot& slot, TurnBudget budget) {
  RunningJob& running = *slot.running;
  Activity activity = Activity::none;
  if (slot.must_stand_still()) {
    running.drain();
  } else {
    budget.has_room = may_overlap_ && slots_.size() <= kMostOverlappingJobs;
    activity = running.advance(budget);
  }
  for (HistoryPoint& point : running.collector().collect()) {
    channel_->send(JobReached{slot.order.index, std::move(point)});
  }
  if (const std::optional<int64_t> step = running.stopper().take_question()) {
    channel_->send(AskVerdict{slot.order.index, *step});
  }
  const StepTimer& timer = running.timer();
  const JobPlan& plan = slot.job->plan;
  if (slot.order.wants_profile && device_->id().is_cpu() &&
      (timer.has_settled() || (running.is_over() && timer.batch_seconds(plan.main_phase()) > 0))) {
    send_profile(slot, profile_so_far(*slot.steps, timer));
  }

  tend_checkpoints(slot);
  if (slot.ended) {
    return Activity::quick;
  }
  if (running.is_over() && !slot.checkpointer->is_busy()) {
    if (plan.saved_weights != SavedWeights::none || plan.saves_predictions) {
      start_saving(slot);
    } else {
      succeed(slot, {});
    }
    return Activity::quick;
  }
  return activity;
}

bool Driver::set_up(Slot& slot) {
  if (!slot.job) {
    slot.job = slot.loading.job.get();
    if (idle_lanes_.empty()) {
      idle_lanes_.push_back(device_->make_lane());
    }
    slot.lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
    slot.lane->enter();
    slot.steps = make_steps(*slot.job, *device_);
  }
  ReplayTuning tuning;
  if (has_lanes_) {
    const auto known = trials_.find(slot.order.kind);
    const bool needs_trace = slot.order.wants_profile && slot.order.wants_trace;
    if ((known == trials_.end() || (needs_trace && !known->second.was_traced)) &&
        !hold_trial(slot)) {
      return false;
    }
    const CaptureCheckResult& trial = trials_.at(slot.order.kind);
    if (slot.order.wants_profile) {
      Profile profile = trial.profile;
      profile.load_seconds = slot.job->load_seconds;
      const JobPlan& plan = slot.job->plan;
      add_driving_costs(trial.tuning, plan, slot.steps->traits(),
                        slot.steps->feed(plan.main_phase()).streams(), profile);
      send_profile(slot, std::move(profile), trial.obstacle);
    }
    if (!trial.obstacle.empty()) {
      throw CaptureError(trial.obstacle);
    }
    tuning = trial.tuning;
  }
  slot.lane->enter();
  if (slot.order.probe_only) {
    if (!has_lanes_ && slot.order.wants_profile) {
      send_profile(slot, probe_eagerly(*slot.steps, *slot.lane, *device_));
    }
    end(slot, ProbeEnded{slot.order.index});
    return true;
  }
  slot.running = std::make_unique<RunningJob>(*slot.steps, *slot.lane, tuning,
                                              EarlyStopper(slot.order.job.settings));
  start_checkpoints(slot);
  return true;
}

bool Driver::hold_trial(Slot& slot) {
  for (const Segment& segment : typical_segments(*slot.steps)) {
    if (!slot.steps->feed(segment.phase).is_ready()) {
      slot.awaits_trial_batch_since = slot.awaits_trial_batch_since.value_or(Clock::now());
      return false;
    }
  }
  slot.awaits_trial_batch_since.reset();
  const std::unique_lock alone(capture_check_mutex(), std::try_to_lock);
  if (!alone) {
    return false;
  }
  for (const Slot& other : slots_) {
    if (other.lane) {
      other.lane->wait();
    }
  }
  slot.lane->enter();
  trials_[slot.order.kind] = check_capture(slot.order.job.settings, *slot.steps, *slot.lane,
                                           *device_, slot.order.wants_trace);
  note_stall();
  return true;
}

void Driver::send_profile(Slot& slot, Profile profile, const std::string& obstacle) {
  slot.order.wants_profile = false;
  channel_->send(
      JobProfiled{slot.order.index, std::move(profile), slot.order.probe_only, obstacle});
  channel_->flush();
}

void Driver::start_saving(Slot& slot) {
  const MetricCollector& book = slot.running->collector();
  slot.pending_io =
      saver_.run([this, &slot, &book, weights = book.weights_to_save()]() -> Continuation {
        const std::string& id = slot.order.job.id;
        sdk::Tensors predictions;
        for (const auto& [name, pieces] : book.predictions()) {
          predictions.add(name, at::cat(pieces));
        }
        Checksums checksums;
        try {
          if (!weights.empty()) {
            run_between_capture_checks(*device_, [&] {
              save_tensors(directory_.weights(id), weights, slot.job->data->host->statistics());
            });
            checksums.weights = hash_file(directory_.weights(id));
          }
          if (!predictions.empty()) {
            save_tensors(directory_.predictions(id), predictions);
            checksums.predictions = hash_file(directory_.predictions(id));
          }
        } catch (const std::system_error& error) {
          return [this, &slot, cause = std::string(error.what())] {
            end(slot, JobSetBack{slot.order.index, RetryCause::cannot_write, cause});
          };
        }
        return [this, &slot, checksums] { succeed(slot, checksums); };
      });
}

void Driver::succeed(Slot& slot, const Checksums& checksums) {
  JobOutcome outcome = outcome_of(slot, slot.running->final_state());
  outcome.checksums = checksums;
  outcome.captured = has_lanes_ && trials_.at(slot.order.kind).tuning.uses_graphs;
  if (outcome.captured) {
    loader_.recycle(slot.order.job.settings, *slot.job);
  }
  end(slot, JobEnded{slot.order.index, outcome});
}

void Driver::fail(Slot& slot, const std::exception& error) {
  const std::string message = message_of(error);
  if (const std::string fault = device_->lasting_fault(); !fault.empty()) {
    // Any of the jobs may have caused it. The rank will find out which.
    std::cerr << "CUDA error: " << fault << '\n';
    channel_->flush();
    std::_Exit(kDeviceFaultStatus);
  }
  const uint64_t index = slot.order.index;
  Message last_word;
  if (is_out_of_memory(error)) {
    last_word = JobSetBack{index, RetryCause::out_of_memory, message};
    idle_lanes_.clear();
    preloading_ = {};
    loader_.drop_unused();
  } else if (dynamic_cast<const CaptureError*>(&error) != nullptr) {
    last_word = JobSetBack{index, RetryCause::not_capturable, message};
  } else {
    JobOutcome outcome = outcome_of(slot, JobState::failed);
    outcome.error = message;
    last_word = JobEnded{index, outcome};
  }
  slot.has_failed = true;
  end(slot, slot.order.probe_only ? ProbeEnded{index, message} : last_word);
}

void Driver::end(Slot& slot, const Message& last_word) {
  if (slot.lane) {
    slot.lane->wait();
  }
  slot.checkpointer.reset();
  slot.running.reset();
  slot.steps.reset();
  slot.job.reset();
  slot.ended = true;
  const auto trial = trials_.find(slot.order.kind);
  const bool was_large =
      trial != trials_.end() &&
      trial->second.profile.memory_bytes > device_->memory_bytes() / kCachedMemoryDivisor;
  // After a failure the lane's generator may be stuck in a capture. A worker without lanes is now
  // idle, and the scheduler counts its memory as free.
  if (was_large || slot.has_failed || !has_lanes_) {
    slot.lane.reset();
    device_->release_cached_memory();
    note_stall();
  } else if (slot.lane) {
    idle_lanes_.push_back(std::move(slot.lane));
  }
  channel_->send(last_word);
  channel_->flush();
}

JobOutcome Driver::outcome_of(const Slot& slot, JobState state) {
  JobOutcome outcome{.state = state};
  outcome.seconds = slot.seconds();
  if (slot.running) {
    outcome.steps_done = slot.running->collector().steps_done();
    outcome.fused = slot.steps->traits().method == kFusedMethod;
    outcome.metrics = slot.running->collector().metrics();
  }
  return outcome;
}

void Driver::note_stall() {
  for (const Slot& slot : slots_) {
    if (slot.running) {
      slot.running->timer().disturb();
    }
  }
}

void Driver::report_progress() {
  if (since_progress_.seconds() < progress_seconds_) {
    return;
  }
  since_progress_ = {};
  for (const Slot& slot : slots_) {
    if (slot.running && !slot.pending_io.valid()) {
      JobProgress progress = slot.running->report_progress();
      progress.index = slot.order.index;
      progress.is_steady = progress.is_steady && !slot.stopping;
      channel_->send(progress);
    }
  }
}

void Driver::publish_slowest_lane() const {
  uint64_t slowest = WorkerActivity::kNoJob;
  Clock::time_point earliest = Clock::time_point::max();
  for (const Slot& slot : slots_) {
    const std::optional<Clock::time_point> since =
        slot.running ? slot.running->waiting_since() : slot.awaits_trial_batch_since;
    if (since && *since < earliest) {
      slowest = slot.order.index;
      earliest = *since;
    }
  }
  WorkerActivity::ThreadActivity& post = own_activity().slowest_lane;
  post.job.store(slowest, std::memory_order_relaxed);
  post.changes.store(earliest.time_since_epoch().count(), std::memory_order_relaxed);
}

}  // namespace packrun::worker
