#include "runner/worker/active_job.h"

#include <iostream>
#include <system_error>
#include <utility>

#include "runner/protocol/job_output.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/file_hash.h"
#include "runner/worker/data/statistics.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/plugin_host/python_turn.h"
#include "runner/worker/running/timing.h"
#include "runner/worker/state/weights.h"

namespace packrun::worker {
namespace {

std::string obstacle_to_checkpoints(const StartJob& order, const PluginModel& model) {
  if (!model.is_capturable()) {
    return "the model declares that it cannot be captured, so it may keep state on the host";
  }
  return order.may_save ? "" : "it did not repeat its steps when it was last resumed";
}

/// Where the state that training ended in waits for the job's end.
std::filesystem::path unfinished_state(const RunDirectory& directory, const std::string& id) {
  return directory.checkpoint(id) += ".trained";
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

}  // namespace

ActiveJob::ActiveJob(StartJob order, Loading loading, Context& context)
    : context_(&context), order_(std::move(order)), loading_(std::move(loading)) {}

Activity ActiveJob::advance(TurnBudget budget) {
  if (stage_ == Stage::running) {
    if (!std::exchange(has_settled_, true)) {
      steps_->settle(*lane_, context_->idle_lanes);
    }
    return run(budget);
  }
  if (helper_.valid()) {
    if (!is_done(helper_) || (stage_ == Stage::resuming && !may_use_python())) {
      return Activity::none;
    }
    helper_.get()();
    return Activity::quick;
  }
  // Only by resuming does a job learn whether it has state to keep.
  if (stopping_ && !(stopping_->keeps_state && order_.resumes)) {
    // Its plugin may yet crash the worker, and the blame would then fall on another job.
    if (stage_ == Stage::loading && !loading_.cancel() && !is_done(loading_.job)) {
      return Activity::none;
    }
    loading_ = {};
    end_with(JobStopped{order_.index});
    return Activity::quick;
  }
  if (stage_ == Stage::prepared) {
    return Activity::blocked;
  }
  if (!is_done(loading_.job)) {
    return Activity::none;
  }
  job_ = loading_.job.get();
  lane_ = context_->idle_lanes.take();
  stage_ = Stage::preparing;
  helper_ = context_->preparer.run([this] { return prepare(); });
  return Activity::quick;
}

ActiveJob::Continuation ActiveJob::prepare() {
  const std::shared_lock not_during_check(capture_check_mutex());
  const ActivityScope scope(own_activity().preparer, order_.index);
  const PrintingAs printing(order_.job.id);
  // On a stream of its own the helper would have to wait for its kernels, behind those of a full
  // GPU, and every job that is starting would wait for the helper.
  lane_->enter_from_helper();
  steps_ = make_steps(*job_, *context_->device);
  return [this] { stage_ = Stage::prepared; };
}

bool ActiveJob::may_use_python() const {
  return steps_->python() == nullptr || try_python_turn();
}

void ActiveJob::reload(Loading loading) {
  loading_ = std::move(loading);
  stage_ = Stage::loading;
}

bool ActiveJob::has_first_batches() {
  for (const Segment& segment : typical_segments(*steps_)) {
    if (!steps_->feed(segment.phase).is_ready()) {
      starved_at_ = starved_at_.value_or(Clock::now());
      return false;
    }
  }
  starved_at_.reset();
  return true;
}

void ActiveJob::start(const ReplayTuning& tuning) {
  const Job& job = order_.job;
  const RunLimits limits(job.settings);
  const std::string obstacle = obstacle_to_checkpoints(order_, job_->model);
  running_ = std::make_unique<RunningJob>(*steps_, *lane_, context_->stacks, tuning,
                                          EarlyStopper(job.settings));
  checkpointer_ = std::make_unique<Checkpointer>(
      Checkpointer::Order{context_->directory.checkpoint(job.id), job.id, order_.inputs,
                          limits.checkpoint_seconds, job_->plan.arithmetic.deterministic, obstacle},
      *running_, *lane_, context_->checkpoints);
  time_limit_ = seconds() + limits.timeout_seconds;
  const bool has_checkpoint = order_.resumes && obstacle.empty();
  stage_ = has_checkpoint || resumes_parent(job.settings) ? Stage::resuming : Stage::running;
  if (stage_ == Stage::resuming) {
    lane_->wait();  // for the first values of the tensors that are about to be overwritten
    helper_ = context_->saver.run([this, has_checkpoint, fresh = checkpointer_->snapshot(0)] {
      return resume(fresh, has_checkpoint);
    });
  }
}

ActiveJob::Continuation ActiveJob::resume(const Snapshot& fresh, bool has_checkpoint) {
  const RunDirectory& directory = context_->directory;
  std::optional<Snapshot> saved;
  std::optional<JobResumed> restart;
  if (has_checkpoint) {
    const std::filesystem::path file = directory.checkpoint(order_.job.id);
    std::variant<Snapshot, std::string> found = load_checkpoint(file, fresh, *context_->device);
    if (const auto* cause = std::get_if<std::string>(&found)) {
      restart = set_aside(order_.index, file, *cause);
    } else {
      saved = std::get<Snapshot>(std::move(found));
    }
  }
  const bool is_own = saved.has_value();
  if (!is_own && resumes_parent(order_.job.settings)) {
    saved = load_parents_state(directory.state(parent_id(order_.job.settings)), fresh, job_->plan,
                               *context_->device);
  }
  return [this, saved = std::move(saved), restart, is_own]() mutable {
    stage_ = Stage::running;
    if (restart) {
      announce(*restart);
    }
    if (!saved) {
      return;
    }
    earlier_seconds_ = is_own ? saved->header.seconds : 0;
    if (const std::string change = checkpointer_->resume(std::move(*saved), is_own);
        !change.empty()) {
      announce({order_.index, JobResumed::How::moved, change});
    }
  };
}

void ActiveJob::announce(const JobResumed& resumed) const {
  std::cerr << resumed.reason + '\n';
  context_->channel->send(resumed);
}

Activity ActiveJob::run(TurnBudget budget) {
  Activity activity = Activity::none;
  if (checkpointer_->holds_job() || is_out_of_time() ||
      (stopping_ && !(stopping_->keeps_state && checkpointer_->needs_steps()))) {
    running_->drain();
  } else {
    activity = running_->advance(budget);
  }
  for (HistoryPoint& point : running_->collector().collect()) {
    context_->channel->send(JobReached{order_.index, std::move(point)});
  }
  if (const std::optional<int64_t> step = running_->stopper().take_question()) {
    context_->channel->send(AskVerdict{order_.index, *step});
  }
  const StepTimer& timer = running_->timer();
  const JobPlan& plan = job_->plan;
  if (order_.wants_profile && context_->device->id().is_cpu() &&
      (timer.has_settled() ||
       (running_->is_over() && timer.batch_seconds(plan.main_phase()) > 0))) {
    send_profile(profile_so_far(*steps_, timer));
  }

  update_checkpoints();
  if (stage_ == Stage::running && running_->awaits_saving() && !checkpointer_->is_busy() &&
      may_use_python()) {
    stage_ = Stage::saving;
    lane_->enter();
    Snapshot snapshot = checkpointer_->snapshot(seconds());
    snapshot.python = running_->save_python();
    helper_ = context_->saver.run([this, snapshot] { return save_state(snapshot); });
  }
  if (stage_ == Stage::running && running_->is_over() && !checkpointer_->is_busy()) {
    if (plan.saved_weights != SavedWeights::none || plan.saves_predictions || plan.saves_state) {
      stage_ = Stage::saving;
      helper_ = context_->saver.run(
          [this, weights = running_->collector().weights_to_save(),
           parameters = job_->model.parameters()] { return save(weights, parameters); });
    } else {
      succeed({});
    }
  }
  return stage_ == Stage::running ? activity : Activity::quick;
}

void ActiveJob::update_checkpoints() {
  using Event = Checkpointer::Event;
  Checkpointer& checkpointer = *checkpointer_;
  Channel& channel = *context_->channel;
  const uint64_t index = order_.index;
  const bool must_save = stopping_ && stopping_->keeps_state;
  const Event event = checkpointer.update(must_save && !has_saved_to_stop_, seconds());
  if (event == Event::not_repeated) {
    end_with(AttemptFailed{index, RetryCause::bad_checkpoint,
                           "its steps after the checkpoint gave other numbers than before, so the "
                           "model keeps state outside its tensors"});
    return;
  }
  if (event == Event::saved) {
    channel.send(JobSaved{index, checkpointer.saved_fraction().value(), checkpointer.saved_steps(),
                          checkpointer.saved_seconds()});
    channel.flush();
    has_saved_to_stop_ = must_save;
  } else if (event == Event::failed && must_save) {
    stopping_.reset();
    running_->timer().disturb();
    channel.send(StopRefused{index, checkpointer.problem()});
  } else if (event == Event::failed && !std::exchange(has_missed_checkpoint_, true)) {
    const std::string note = "it gets no checkpoint: " + checkpointer.problem();
    std::cerr << note + '\n';
    channel.send(JobNote{index, note});
  }
  // Ending waits for the lane, which would hold up every other job if a kernel never ended.
  if (!running_->is_idle() || running_->is_over() || checkpointer.is_busy()) {
    return;
  }
  if (is_out_of_time()) {
    end_with(AttemptFailed{index, RetryCause::timed_out,
                           c10::str("it ran for longer than its `timeout` of ",
                                    RunLimits(order_.job.settings).timeout_seconds, " s, and was ",
                                    static_cast<int>(100 * running_->fraction_done()), "% done")});
  } else if (stopping_ && !must_save) {
    end_with(JobStopped{index, false, running_->fraction_done()});
  } else if (stopping_ && (has_saved_to_stop_ || checkpointer.is_current())) {
    const std::optional<double> saved = checkpointer.saved_fraction();
    end_with(JobStopped{index, saved.has_value(), saved.value_or(0)});
  }
}

ActiveJob::Continuation ActiveJob::save_state(const Snapshot& snapshot) {
  try {
    run_between_capture_checks(*context_->device, [&] {
      save_checkpoint(unfinished_state(context_->directory, order_.job.id), snapshot);
    });
  } catch (const std::system_error& error) {
    return [this, cause = std::string(error.what())] {
      end_with(AttemptFailed{order_.index, RetryCause::cannot_write, cause});
    };
  }
  return [this] {
    stage_ = Stage::running;
    running_->note_saved();
    running_->timer().disturb();
  };
}

ActiveJob::Continuation ActiveJob::save(const sdk::Tensors& weights,
                                        const sdk::Tensors& parameters) {
  sdk::Tensors predictions;
  for (const auto& [name, pieces] : running_->collector().predictions()) {
    predictions.add(name, joined(pieces));
  }
  Checksums checksums;
  try {
    if (!weights.empty()) {
      const std::filesystem::path file = context_->directory.weights(order_.job.id);
      formats::Metadata metadata{{kStatisticsEntry, job_->data->host->statistics()}};
      if (const PythonJob* python = job_->model.python()) {
        metadata[kHyperParametersEntry] = python->hyper_parameters;
      }
      std::erase_if(metadata, [](const auto& entry) { return entry.second.empty(); });
      run_between_capture_checks(*context_->device, [&] {
        if (job_->plan.saves_only_trained) {
          save_trained_tensors(file, weights, parameters, job_->start, metadata);
        } else {
          save_tensors(file, weights, metadata);
        }
      });
      checksums.weights = hash_file(file);
    }
    const std::filesystem::path state = unfinished_state(context_->directory, order_.job.id);
    if (job_->plan.saves_state && running_->collector().diverged()) {
      std::filesystem::remove(state);
    } else if (job_->plan.saves_state) {
      const std::filesystem::path file = context_->directory.state(order_.job.id);
      std::filesystem::create_directories(file.parent_path());
      if (std::filesystem::exists(state)) {  // or else an earlier attempt got this far
        std::filesystem::rename(state, file);
      }
      checksums.state = hash_file(file);
    }
    if (!predictions.empty()) {
      const std::filesystem::path file = context_->directory.predictions(order_.job.id);
      save_predictions(file, predictions,
                       job_->data->host->source_rows(job_->plan.at(Phase::scoring).split));
      checksums.predictions = hash_file(file);
    }
  } catch (const std::system_error& error) {
    return [this, cause = std::string(error.what())] {
      end_with(AttemptFailed{order_.index, RetryCause::cannot_write, cause});
    };
  }
  return [this, checksums] { succeed(checksums); };
}

void ActiveJob::succeed(const Checksums& checksums) {
  JobOutcome result = outcome(running_->final_state());
  result.checksums = checksums;
  result.captured = running_->uses_graphs();
  result.compiled = steps_->python() != nullptr && steps_->python()->was_compiled();
  end_with(JobEnded{order_.index, std::move(result)});
}

JobOutcome ActiveJob::outcome(JobState state) const {
  JobOutcome result{.state = state};
  result.seconds = seconds();
  if (running_) {
    result.has_own_optimizer = running_->uses_python() && job_->model.python()->has_own_optimizer;
    result.steps_done = running_->collector().steps_done();
    const std::string_view method = steps_->traits().method;
    result.fused = method == kFusedMethod || method == kLayersMethod || method == kFeaturesMethod ||
                   method.starts_with(kSharedPassMethod);
    result.metrics = running_->collector().metrics();
  }
  return result;
}

void ActiveJob::send_profile(Profile profile, const std::string& obstacle) {
  order_.wants_profile = false;
  context_->channel->send(
      JobProfiled{order_.index, std::move(profile), order_.probe_only, obstacle});
  context_->channel->flush();
}

void ActiveJob::report_progress() {
  if (stage_ == Stage::running) {
    JobProgress progress = running_->report_progress();
    progress.index = order_.index;
    progress.sharing = steps_->sharing();
    progress.is_steady = progress.is_steady && !stopping_;
    context_->channel->send(progress);
  }
}

void ActiveJob::end_with(Message message) {
  last_message_ = std::move(message);
  stage_ = Stage::ending;
}

std::unique_ptr<Lane> ActiveJob::release() {
  if (lane_) {
    lane_->wait();
  }
  // Graphs go before the tensors and the lane that they use.
  checkpointer_.reset();
  running_.reset();
  steps_.reset();
  job_.reset();
  stage_ = Stage::ended;
  return std::move(lane_);
}

}  // namespace packrun::worker
