#include "runner/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <limits>
#include <set>
#include <stdexcept>
#include <utility>

#include "runner/coordinator/checkpoint_index.h"
#include "runner/coordinator/decisions.h"
#include "runner/coordinator/fault_isolation.h"
#include "runner/job/setting_views.h"

namespace packrun {
namespace {

constexpr std::chrono::milliseconds kTick{100};  // also how long outcomes are gathered for one sync
constexpr std::chrono::milliseconds kAnswerTick{3};  // while a sample or an inspection is to come
constexpr double kHistorySyncSeconds = 5;
constexpr double kLeastResultsSeconds = 15;
constexpr int kResultsTimeDivisor = 50;  // rewriting results.h5 takes at most this share of a run
constexpr double kResultsSecondsPerJob = 2e-5;  // a guess, until it has been written once
// A command may do what must not be done twice, so its end does not wait for the next tick, unless
// it took less time than a sync, or syncs already take their share of the time.
constexpr double kLeastPromptSeconds = 0.02;
constexpr int kEarlySyncDivisor = 5;
constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

std::vector<DeviceSpec> specs_of(const std::vector<OwnedDevice>& devices) {
  std::vector<DeviceSpec> specs;
  std::ranges::transform(devices, std::back_inserter(specs), &OwnedDevice::spec);
  return specs;
}

Ending ending_for(int signal) {
  if (signal == SIGUSR1) {
    return Ending::warned;
  }
  return signal == SIGTERM ? Ending::terminated : Ending::interrupted;
}

class Coordinator {
 public:
  Coordinator(Workload& workload, JobIntake& intake, Cluster& cluster, RunRecorder& recorder,
              RunObserver& observer)
      : workload_(workload),
        intake_(intake),
        cluster_(cluster),
        recorder_(recorder),
        observer_(observer) {}

  RunEnd run(double seconds_allowed) {
    const double deadline = cluster_.now() + seconds_allowed;
    const auto jobs_left = static_cast<double>(jobs_.unended());
    next_results_ = cluster_.now() + 1 + jobs_left * kResultsSecondsPerJob * kResultsTimeDivisor;
    scheduler_.on_clock(cluster_.now());
    take_in_jobs();
    while (jobs_.unended() > 0 &&
           !drain_.is_over(cluster_.now(), jobs_.count<JobTable::Stopping>())) {
      if (cluster_.now() >= deadline) {
        begin_drain(Ending::deadline);
      }
      for (const Action& action : drain_.cause() ? std::vector<Action>() : scheduler_.decide()) {
        carry_out(action);
      }
      for (const JobIndex job : std::exchange(unstartable_, {})) {
        fails_for_changed_input(job, 0);
      }
      const std::vector<Envelope> news = cluster_.poll(intake_.is_waiting() ? kAnswerTick : kTick);
      ++round_;
      scheduler_.on_clock(cluster_.now());
      for (const Envelope& envelope : news) {
        std::visit([&](const auto& message) { on(message); }, envelope.message);
      }
      take_in_jobs();
      if (cluster_.now() >= next_tick_) {
        tick();
      } else if (has_unsynced_command_ && cluster_.now() >= next_early_sync_) {
        sync();
      }
    }
    for (JobIndex job = 0; job < jobs_.size(); ++job) {
      if (jobs_.is_on_device(job)) {
        recorder_.job_returned(id_of(job), "");
      }
    }
    sync();
    if (!error_.empty()) {
      recorder_.write_results();
      throw std::runtime_error(error_);
    }
    return {jobs_.unended() == 0 ? Ending::finished : drain_.cause().value(), made_progress_};
  }

 private:
  const std::string& id_of(JobIndex job) const { return jobs_[job].job.id; }
  DeviceIndex device_of(JobIndex job) const { return jobs_.attempt_of(job).device; }
  double seconds_of(JobIndex job) const { return cluster_.now() - jobs_.attempt_of(job).since; }

  void take_in_jobs() {
    const JobIntake::News news = intake_.take_news();
    for (const JobIndex job : news.added) {
      observer_.on_added(job);
    }
    for (const JobNote& note : news.notes) {
      on(note);
    }
    for (const JobIndex job : news.ready) {
      schedule(job);
    }
    unsynced_.insert(unsynced_.end(), news.ended.begin(), news.ended.end());
    if (news.has_new_jobs) {
      sync();  // so that a winner stands through a crash, once a job has started for it
    }
    count_failures(news.failures);
  }

  void schedule(JobIndex job) {
    const JobNeeds& needs = jobs_[job].needs;
    scheduler_.add_job(job, needs);
    observer_.on_ready(job);
    checkpoints_.look_for(job);
    for (const DeviceIndex device : device_of_each_type_) {
      const DeviceSpec& spec = workload_.devices[device].spec;
      if (workload_.profiles == nullptr || !may_run_on(needs, spec) ||
          !looked_up_.emplace(needs.kind, device).second) {
        continue;
      }
      const std::optional<Profile> profile =
          workload_.profiles->find(spec.gpu, workload_.inspections->kind_key(needs.kind));
      // Whether a job needs a process to itself is for a capture check to find, which also says
      // why.
      if (profile && (!spec.gpu || profile->fits_lane || needs.is_command)) {
        scheduler_.on_profiled(job, device, *profile);
      }
    }
  }

  /// The record never sees the path of a parent's weights, so that a run directory can be moved.
  Job order_for(JobIndex job) const {
    Job order = jobs_[job].job;
    if (const std::string parent = parent_id(order.settings);
        !parent.empty() && !jobs_[job].needs.is_command) {
      const std::string file = workload_.directory.weights(parent);
      order.settings.set("weights", {Path{file, file}});
      order.parent_statistics = workload_.inspections->of_parent(order)->statistics;
    }
    if (workload_.inspections != nullptr) {
      workload_.inspections->add_findings(order, checkpoints_.was_compiled(job));
    }
    return order;
  }

  void stop(JobIndex job) {
    jobs_.set(job, JobTable::Stopping{jobs_.attempt_of(job)});
    cluster_.deliver(workload_.devices[device_of(job)].rank, StopJob{job});
  }

  void carry_out(const Action& action) {
    const OwnedDevice& device = workload_.devices[action.device];
    if (action.type == Action::Type::preload) {
      cluster_.deliver(device.rank, PreloadJob{action.job, order_for(action.job), device.gpu});
      return;
    }
    record(action.job, action.device, name_of(action), reason_for(action), action.predicted_gain,
           action.measured_gain);
    if (action.type == Action::Type::stop) {
      stop(action.job);
    } else if (action.type == Action::Type::start || action.type == Action::Type::probe) {
      start(action, device);
    }
  }

  void start(const Action& action, const OwnedDevice& device) {
    const bool is_probe = action.type == Action::Type::probe;
    if (is_probe) {
      jobs_[action.job].probed_on = action.device;
    } else {
      jobs_.set(action.job, JobTable::Running{action.device, cluster_.now()});
      recorder_.job_started(id_of(action.job), {device.host, device.rank, device.name()});
      for (JobSource* source : intake_.sources()) {
        source->on_started(action.job);
      }
      observer_.on_progress(action.job, 0);
      if (!recorder_.changed_input(id_of(action.job), 0).empty()) {
        unstartable_.push_back(action.job);
        return;
      }
    }
    for (const DeviceIndex gpu : action.gpus) {
      if (const OwnedDevice& lent = workload_.devices[gpu]; lent.rank != device.rank) {
        cluster_.deliver(lent.rank, ReleaseGpu{lent.gpu});
      }
    }
    const JobNeeds& needs = jobs_[action.job].needs;
    cluster_.deliver(
        device.rank,
        StartJob{.index = action.job,
                 .job = order_for(action.job),
                 .kind = needs.kind,
                 .gpu = device.gpu,
                 .own_process = action.own_process,
                 .wants_profile = action.wants_profile,
                 .wants_trace = action.wants_profile && workload_.policy.asks_cost_model,
                 .probe_only = is_probe,
                 .resumes = action.resumes,
                 .may_save = jobs_[action.job].may_save,
                 .wants_new_worker = faults_.is_isolated(action.job),
                 .inputs = recorder_.inputs_of(id_of(action.job)),
                 .whole_gpus = whole_gpus(action),
                 .is_gpu_exclusive = device.spec.is_exclusive,
                 .command = needs.is_command
                                ? CommandStart{workload_.folder, device.uuid, needs.uses_mps}
                                : CommandStart{}});
  }

  std::vector<int> whole_gpus(const Action& action) const {
    const JobNeeds& needs = jobs_[action.job].needs;
    std::vector<int> gpus;
    for (const DeviceIndex gpu :
         needs.on_gpu&& needs.gpus == 1 ? std::vector{action.device} : action.gpus) {
      gpus.push_back(workload_.devices[gpu].gpu);
    }
    return gpus;
  }

  void keep_profile(JobIndex job, DeviceIndex device, const Profile& profile) {
    if (workload_.profiles != nullptr && !workload_.directory.root.empty()) {
      workload_.profiles->store(workload_.devices[device].spec.gpu,
                                workload_.inspections->kind_key(jobs_[job].needs.kind), profile);
    }
  }

  void on(const CommandMeasured& message) {
    scheduler_.on_command_measured(message.index, message.load, message.is_of_gpu);
  }

  void on(const JobProfiled& message) {
    const DeviceIndex device =
        message.from_probe ? jobs_[message.index].probed_on.value() : device_of(message.index);
    scheduler_.on_profiled(message.index, device, message.profile);
    keep_profile(message.index, device, message.profile);
    if (message.from_probe && !message.obstacle.empty() && workload_.devices[device].spec.gpu) {
      explain_eagerness(message.index, device, message.obstacle);
    }
  }

  void on(const ProbeEnded& message) {
    scheduler_.on_probe_ended(std::exchange(jobs_[message.index].probed_on, std::nullopt).value());
  }

  void on(const JobProgress& message) {
    scheduler_.on_progress(
        message.index, {message.fraction, message.steps_done, message.seconds, message.is_steady});
    scheduler_.on_sharing(message.index, message.sharing);
    observer_.on_progress(message.index, message.fraction);
  }

  void on(const JobNote& message) { observer_.on_note(message.index, message.text); }

  void on(const JobStopped& message) {
    if (jobs_[message.index].needs.is_command) {
      made_progress_ = made_progress_ || message.has_state;
    } else if (message.has_state) {
      note_checkpoint(message.index, message.fraction);
    }
    scheduler_.on_stopped(message.index, message.has_state && !jobs_[message.index].needs.is_command
                                             ? std::optional(message.fraction)
                                             : std::nullopt);
    note_return(message.index);
  }

  void on(const StopRefused& message) {
    jobs_.set(message.index, jobs_.attempt_of(message.index));
    scheduler_.on_stop_refused(message.index);
    record(message.index, device_of(message.index), "stay",
           "its state cannot be kept: " + message.reason);
  }

  void on(const JobReached& message) {
    recorder_.job_reached(id_of(message.index), message.point);
    for (JobSource* source : intake_.sources()) {
      source->on_reached(message.index, message.point);
    }
  }

  void on(const AskVerdict& question) {
    const std::string& id = id_of(question.index);
    const DeviceIndex device = device_of(question.index);
    bool stops = false;
    for (JobSource* source : intake_.sources()) {
      const JobSource::Verdict verdict = source->on_validation(question.index, question.step);
      stops = stops || verdict.stops;
      if (!verdict.reason.empty()) {
        recorder_.decided({id, name_of_device(device), "cull", kNoNumber, kNoNumber, verdict.reason,
                           question.step});
      }
    }
    cluster_.deliver(workload_.devices[device].rank, Verdict{question.index, question.step, stops});
  }

  void on(const JobEnded& message) {
    if (!fails_for_changed_input(message.index, round_) &&
        (message.outcome.state != JobState::failed || !tries_again(message))) {
      end(message);
    }
  }

  void end(const JobEnded& message) {
    const DeviceIndex device = device_of(message.index);
    recorder_.job_ended(id_of(message.index), message.outcome,
                        scheduler_.max_co_runners(message.index));
    if (jobs_[message.index].needs.is_command && message.outcome.state == JobState::done) {
      if (const std::optional<Profile> profile = scheduler_.on_command_done(message.index)) {
        keep_profile(message.index, device, *profile);
      }
    }
    scheduler_.on_ended(message.index);
    made_progress_ = true;
    unsynced_.push_back(message);
    has_unsynced_command_ =
        has_unsynced_command_ ||
        (jobs_[message.index].needs.is_command && message.outcome.seconds >= kLeastPromptSeconds);
    intake_.on_ended(message.index, message.outcome.state);
    take_in_jobs();
    const bool has_failed = message.outcome.state == JobState::failed;
    if (const auto faulty = faults_.on_ended(message.index, device, !has_failed)) {
      retire(*faulty, message.index,
             fmt::format("{} jobs in a row failed there and finished on another GPU",
                         FaultIsolation::kMostFailuresInARow));
    }
    count_failures(has_failed ? 1 : 0);
  }

  void count_failures(int64_t more) {
    const int64_t before = std::exchange(failures_, failures_ + more);
    if (const auto& most = workload_.max_failures; most && before < *most && failures_ >= *most) {
      begin_drain(Ending::too_many_failures);
    }
  }

  void note_return(JobIndex job, const std::string& error = "") {
    recorder_.job_returned(id_of(job), error);
    jobs_.set(job, JobTable::Waiting{});
    observer_.on_returned(job);
  }

  void explain_eagerness(JobIndex job, DeviceIndex device, const std::string& cause) {
    const std::string reason = "it will run eagerly: " + cause;
    record(job, device, "eager", reason);
    observer_.on_note(job, reason);
  }

  void on(const Interrupted& message) {
    error_ += error_.empty() ? message.error : "";
    begin_drain(message.is_rank_lost ? Ending::rank_lost : ending_for(message.signal));
  }

  void begin_drain(Ending cause) {
    if (!drain_.begin(cause, cluster_.now())) {
      return;
    }
    for (JobIndex job = 0; job < jobs_.size(); ++job) {
      if (jobs_.is_on_device(job)) {
        stop(job);
      }
    }
  }

  void record(JobIndex job, DeviceIndex index, const std::string& action, const std::string& reason,
              std::optional<double> predicted_gain = {}, std::optional<double> measured_gain = {}) {
    recorder_.decided({id_of(job), name_of_device(index), action,
                       predicted_gain.value_or(kNoNumber), measured_gain.value_or(kNoNumber),
                       reason});
  }

  void tick() {
    if (!unsynced_.empty() || cluster_.now() >= next_sync_) {
      sync();
    }
    if (const double start = cluster_.now(); start >= next_results_) {
      recorder_.write_results();
      next_results_ =
          start + std::max(kLeastResultsSeconds, (cluster_.now() - start) * kResultsTimeDivisor);
    }
    observer_.on_tick();
    next_tick_ = cluster_.now() + std::chrono::duration<double>(kTick).count();
  }

  void sync() {
    const double start = cluster_.now();
    recorder_.sync();
    next_early_sync_ = start + (cluster_.now() - start) * kEarlySyncDivisor;
    has_unsynced_command_ = false;
    next_sync_ = cluster_.now() + kHistorySyncSeconds;
    for (const JobEnded& ended : std::exchange(unsynced_, {})) {
      if (is_finished(ended.outcome.state)) {
        checkpoints_.remove(ended.index);
      }
      observer_.on_ended(ended.index, ended.outcome);
    }
  }

  std::string name_of_device(DeviceIndex index) const {
    const OwnedDevice& device = workload_.devices[index];
    return fmt::format("{}/{}", device.host, device.name());
  }

  template <typename Other>
  void on(const Other& /*message*/) {
    throw std::logic_error("the coordinator got a message that is not for it");
  }

  // What goes wrong: whose attempt counts as failed, and who runs again.

  void on(const JobSaved& message) {
    note_checkpoint(message.index, message.fraction);
    recorder_.job_saved(id_of(message.index),
                        {message.fraction, message.steps_done, message.seconds});
  }

  void note_checkpoint(JobIndex job, double fraction) {
    made_progress_ = checkpoints_.on_saved(job, fraction) || made_progress_;
    faults_.on_saved(job);
  }

  void drop_checkpoint(JobIndex job) {
    checkpoints_.remove(job);
    recorder_.job_saved(id_of(job), {});
  }

  /// Does so if a file that it reads is no longer as it was at the launch.
  bool fails_for_changed_input(JobIndex job, uint64_t round) {
    const std::string file = recorder_.changed_input(id_of(job), round);
    if (file.empty()) {
      return false;
    }
    drop_checkpoint(job);  // which may hold steps on either version
    end({job,
         {JobState::failed,
          file +
              " changed during the run. The same command runs the job on the file as it is then" +
              (jobs_[job].needs.is_command ? "; if the job writes it, list it in `outputs`" : ""),
          seconds_of(job)}});
    return true;
  }

  void on(const JobResumed& message) {
    const bool has_moved = message.how == JobResumed::How::moved;
    record(message.index, device_of(message.index), has_moved ? "resume" : "restart",
           message.reason);
    observer_.on_note(message.index, message.reason);
    if (!has_moved) {
      recorder_.job_saved(id_of(message.index), {});
    }
    // Only once, or a job that can never use its checkpoints would be requeued for ever.
    if (message.how == JobResumed::How::restarted) {
      checkpoints_.on_restarted(message.index);
    }
  }

  bool tries_again(const JobEnded& failure) {
    const JobIndex job = failure.index;
    const int64_t allowed = 1 + RunLimits(jobs_[job].job.settings).retries;
    const int attempt = 1 + recorder_.retries_used(id_of(job));
    if (attempt >= allowed) {
      return false;
    }
    send_back(job,
              fmt::format("attempt {} of {} failed: {}", attempt, allowed, failure.outcome.error),
              /*uses_retry=*/true);
    made_progress_ = true;
    next_sync_ = 0;
    return true;
  }

  void fail_attempt(JobIndex job, const char* failure, const std::string& error) {
    on(JobEnded{job,
                {.state = JobState::failed,
                 .error = error,
                 .seconds = seconds_of(job),
                 .failure = failure}});
  }

  void on(const AttemptFailed& message) {
    const JobIndex job = message.index;
    const DeviceIndex device = device_of(job);
    const std::string& cause = message.message;
    switch (message.cause) {
      case RetryCause::not_capturable:
        explain_eagerness(job, device, cause);
        scheduler_.on_returned(job, Retry::in_own_process);
        note_return(job);
        break;
      case RetryCause::out_of_memory:
        checkpoints_.on_worker_died(job);
        // A command's process is always a new one.
        if ((jobs_[job].needs.is_command && !scheduler_.had_company(job)) ||
            faults_.is_too_large(job, device)) {
          fail_attempt(job, "memory",
                       "it ran out of memory, even with the device to itself: " + cause);
        } else {
          send_back(job, "it will run again, with more room: " + cause);
        }
        break;
      case RetryCause::timed_out:
        if (tries_again({job, {JobState::failed, cause}})) {
          drop_checkpoint(job);  // which holds the time that was used up
        } else {
          fail_attempt(job, "timeout", cause);
        }
        break;
      case RetryCause::bad_checkpoint:
        jobs_[job].may_save = false;
        drop_checkpoint(job);
        send_back(job, "it starts again from its first step: " + cause);
        break;
      case RetryCause::cannot_write:
        send_back(job, "it will run again: " + cause);
        on(Interrupted{cause});
        break;
    }
  }

  void on(const WorkerDied& death) {
    const JobIndex first = death.jobs.front();
    const DeviceIndex device = device_of(first);
    for (const JobIndex job : death.jobs) {
      checkpoints_.on_worker_died(job);
    }
    const bool lacks_device = death.cause == WorkerDied::Cause::no_device;
    const bool is_excused = lacks_device || scheduler_.restrictions().is_retired(device);
    if (!is_excused && faults_.is_job_at_fault(death, device)) {
      fail_attempt(first, death.hung ? "hang" : "crash", death.message);
      return;
    }
    for (const JobIndex job : death.jobs) {
      send_back(job, "it will run again, and is not charged: " + death.message);
    }
    if (lacks_device && !scheduler_.restrictions().is_retired(device) &&
        !retire(device, first, death.message)) {
      on(Interrupted{death.message});
    }
  }

  /// `job` is the one that showed the fault.
  bool retire(DeviceIndex index, JobIndex job, const std::string& cause) {
    if (!scheduler_.retire(index)) {
      return false;
    }
    faults_.on_retired(index);
    const std::string reason = name_of_device(index) + " is taken out of use: " + cause;
    record(job, index, "retire", reason);
    observer_.on_note(job, reason);
    return true;
  }

  void send_back(JobIndex job, const std::string& reason, bool uses_retry = false) {
    record(job, device_of(job), "requeue", reason);
    observer_.on_note(job, reason);
    scheduler_.on_returned(job, Retry::as_before);
    note_return(job, uses_retry ? reason : "");
  }

  Workload& workload_;
  JobTable& jobs_ = workload_.jobs;
  JobIntake& intake_;
  Cluster& cluster_;
  RunRecorder& recorder_;
  RunObserver& observer_;
  Scheduler scheduler_{workload_.policy, specs_of(workload_.devices)};
  CheckpointIndex checkpoints_{workload_, scheduler_};
  FaultIsolation faults_{workload_, scheduler_};
  std::vector<DeviceIndex> device_of_each_type_ = workload_.device_of_each_type();
  std::set<std::pair<KindIndex, DeviceIndex>> looked_up_;  ///< in the cache of profiles
  int64_t failures_ = 0;
  uint64_t round_ = 0;  ///< of news; what a job read came before the round that brings its end
  std::vector<JobIndex> unstartable_;  ///< placed, but their inputs are known to have changed
  std::vector<JobEnded> unsynced_;
  Drain drain_;
  bool made_progress_ = false;
  std::string error_;
  double next_tick_ = 0;
  double next_sync_ = 0;
  double next_early_sync_ = 0;
  bool has_unsynced_command_ = false;
  double next_results_ = 0;
};

}  // namespace

RunEnd coordinate(Workload& workload, JobIntake& intake, Cluster& cluster, RunRecorder& recorder,
                  RunObserver& observer, std::optional<double> seconds_allowed) {
  return Coordinator(workload, intake, cluster, recorder, observer)
      .run(seconds_allowed.value_or(kNever));
}

}  // namespace packrun
