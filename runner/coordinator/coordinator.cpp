#include "runner/coordinator/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <limits>
#include <utility>

#include "runner/coordinator/coordinator_loop.h"
#include "runner/coordinator/decisions.h"
#include "runner/job/setting_views.h"

namespace packrun {
namespace {

constexpr std::chrono::milliseconds kTick{100};  // also how long outcomes are gathered for one sync
constexpr double kHistorySyncSeconds = 5;
constexpr double kLeastResultsSeconds = 15;
constexpr int kResultsTimeDivisor = 50;  // rewriting results.h5 takes at most this share of a run
constexpr double kResultsSecondsPerJob = 2e-5;  // a guess, until it has been written once
constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

std::vector<DeviceSpec> specs_of(const std::vector<OwnedDevice>& devices) {
  std::vector<DeviceSpec> specs;
  specs.reserve(devices.size());
  for (const OwnedDevice& device : devices) {
    specs.push_back(device.spec);
  }
  return specs;
}

Ending ending_for(int signal) {
  if (signal == SIGUSR1) {
    return Ending::warned;
  }
  return signal == SIGTERM ? Ending::terminated : Ending::interrupted;
}

}  // namespace

Coordinator::Coordinator(const Workload& workload, Cluster& cluster, RunRecorder& ledger,
                         RunObserver& observer)
    : workload_(workload),
      cluster_(cluster),
      ledger_(ledger),
      observer_(observer),
      scheduler_(workload.policy, specs_of(workload.devices), workload.needs),
      deadline_(cluster.now() + workload.seconds_allowed.value_or(kNever)),
      next_results_(cluster.now() + 1 +
                    static_cast<double>(workload.jobs.size()) * kResultsSecondsPerJob *
                        kResultsTimeDivisor) {
  for (const KnownProfile& known : workload.profiles) {
    scheduler_.on_profiled(known.job, known.device, known.profile);
  }
  for (JobIndex job = 0; job < workload.jobs.size(); ++job) {
    if (pipeline_.is_blocked(job)) {
      scheduler_.block(job);
    }
  }
  scheduler_.on_clock(cluster_.now());
}

RunEnd Coordinator::run() {
  release_dependents();
  while (!scheduler_.finished() && !drain_.is_over(cluster_.now())) {
    if (cluster_.now() >= deadline_) {
      begin_drain(Ending::deadline);
    }
    for (const Action& action : drain_.cause() ? std::vector<Action>() : scheduler_.decide()) {
      carry_out(action);
    }
    for (const JobIndex job : std::exchange(unstartable_, {})) {
      fails_for_changed_input(job, 0);
    }
    const std::vector<Envelope> news = cluster_.poll(kTick);
    ++round_;
    scheduler_.on_clock(cluster_.now());
    for (const Envelope& envelope : news) {
      std::visit([&](const auto& message) { on(message); }, envelope.message);
    }
    if (cluster_.now() >= next_tick_) {
      tick();
    }
  }
  for (const auto& entry : running_) {
    ledger_.job_returned(id_of(entry.first), "");
  }
  sync();
  if (!error_.empty()) {
    ledger_.write_results();
    throw std::runtime_error(error_);
  }
  return {scheduler_.finished() ? Ending::finished : drain_.cause().value(), made_progress_};
}

Job Coordinator::order_for(JobIndex job) const {
  Job order = with_parents_weights(workload_.jobs[job], workload_.directory);
  // Weights that an earlier version saved do not record the samples behind them.
  if (const auto parent = workload_.parents.find(parent_id(order.settings));
      parent != workload_.parents.end()) {
    order.parent_statistics = parent->second->statistics;
  }
  return order;
}

void Coordinator::carry_out(const Action& action) {
  const OwnedDevice& device = workload_.devices[action.device];
  if (action.type == Action::Type::preload) {
    cluster_.deliver(device.rank, PreloadJob{action.job, order_for(action.job), device.gpu});
    return;
  }
  record(action.job, action.device, name_of(action), reason_for(action), action.predicted_gain,
         action.measured_gain);
  if (action.type == Action::Type::stop) {
    cluster_.deliver(device.rank, StopJob{action.job});
  } else if (action.type == Action::Type::start || action.type == Action::Type::probe) {
    start(action, device);
  }
}

void Coordinator::start(const Action& action, const OwnedDevice& device) {
  const bool is_probe = action.type == Action::Type::probe;
  if (is_probe) {
    probes_[action.job] = action.device;
  } else {
    running_[action.job] = {action.device, cluster_.now()};
    ledger_.job_started(id_of(action.job), {device.host, device.rank, device.name()});
    halving_.on_started(id_of(action.job));
    observer_.on_progress(action.job, 0);
    if (!ledger_.changed_input(id_of(action.job), 0).empty()) {
      unstartable_.push_back(action.job);
      return;
    }
  }
  cluster_.deliver(device.rank,
                   StartJob{.index = action.job,
                            .job = order_for(action.job),
                            .kind = workload_.needs[action.job].kind,
                            .gpu = device.gpu,
                            .own_process = action.own_process,
                            .wants_profile = action.wants_profile,
                            .wants_trace = action.wants_profile && workload_.policy.asks_cost_model,
                            .probe_only = is_probe,
                            .resumes = action.resumes,
                            .may_save = !unrepeatable_.contains(action.job),
                            .wants_new_worker = inquest_.is_isolated(action.job),
                            .inputs = ledger_.inputs_of(id_of(action.job))});
}

void Coordinator::on(const JobProfiled& message) {
  const DeviceIndex device =
      message.from_probe ? probes_.at(message.index) : running_.at(message.index).device;
  scheduler_.on_profiled(message.index, device, message.profile);
  if (workload_.keep_profile) {
    workload_.keep_profile({message.index, device, message.profile});
  }
  if (message.from_probe && !message.obstacle.empty() && workload_.devices[device].spec.gpu) {
    explain_eagerness(message.index, device, message.obstacle);
  }
}

void Coordinator::on(const ProbeEnded& message) {
  scheduler_.on_probe_ended(probes_.extract(message.index).mapped());
}

void Coordinator::on(const JobProgress& message) {
  scheduler_.on_progress(
      message.index, {message.fraction, message.steps_done, message.seconds, message.is_steady});
  observer_.on_progress(message.index, message.fraction);
}

void Coordinator::on(const JobNote& message) {
  observer_.on_note(message.index, message.text);
}

void Coordinator::on(const JobStopped& message) {
  if (message.has_state) {
    note_checkpoint(message.index, message.fraction);
  }
  scheduler_.on_stopped(message.index,
                        message.has_state ? std::optional(message.fraction) : std::nullopt);
  note_return(message.index);
}

void Coordinator::on(const StopRefused& message) {
  drain_.let_go(message.index);
  scheduler_.on_stop_refused(message.index);
  record(message.index, running_.at(message.index).device, "stay",
         "its state cannot be kept: " + message.reason);
}

void Coordinator::on(const JobReached& message) {
  ledger_.job_reached(id_of(message.index), message.point);
  halving_.on_reached(id_of(message.index), message.point);
}

void Coordinator::on(const AskVerdict& question) {
  const std::string& id = id_of(question.index);
  const DeviceIndex device = running_.at(question.index).device;
  const auto [stops, reason] = halving_.judge(id, question.step);
  if (!reason.empty()) {
    ledger_.decided(
        {id, name_of_device(device), "cull", kNoNumber, kNoNumber, reason, question.step});
  }
  cluster_.deliver(workload_.devices[device].rank, Verdict{question.index, question.step, stops});
}

void Coordinator::on(const JobEnded& message) {
  if (!fails_for_changed_input(message.index, round_) &&
      (message.outcome.state != JobState::failed || !tries_again(message))) {
    end(message);
  }
}

void Coordinator::end(const JobEnded& message) {
  const DeviceIndex device = running_.at(message.index).device;
  ledger_.job_ended(id_of(message.index), message.outcome,
                    scheduler_.max_co_runners(message.index));
  scheduler_.on_ended(message.index);
  running_.erase(message.index);
  drain_.let_go(message.index);
  made_progress_ = true;
  unsynced_.push_back(message);
  halving_.on_ended(id_of(message.index), message.outcome.state);
  pipeline_.on_ended(message.index, message.outcome.state);
  release_dependents();
  const bool has_failed = message.outcome.state == JobState::failed;
  if (const auto faulty = inquest_.on_ended(message.index, device, !has_failed)) {
    retire(*faulty, message.index,
           fmt::format("{} jobs in a row failed there and finished on another GPU",
                       FaultIsolation::kMostStrikes));
  }
  if (has_failed && ++failures_ == workload_.max_failures) {
    begin_drain(Ending::too_many_failures);
  }
}

void Coordinator::release_dependents() {
  bool has_settled = false;
  // An open job that does not run releases others in turn.
  for (auto releases = pipeline_.take_releases(); !releases.empty();
       releases = pipeline_.take_releases()) {
    for (const auto& [job, why_skipped] : releases) {
      if (!why_skipped.empty()) {
        pass_over(job, {JobState::skipped, why_skipped});
      } else if (workload_.open_jobs.contains(job)) {
        settle(job);
        has_settled = true;
      } else if (const auto outcome = ledger_.standing_outcome(id_of(job))) {
        pass_over(job, *outcome);
        pipeline_.on_ended(job, outcome->state);
      } else {
        scheduler_.on_unblocked(job);
      }
    }
  }
  if (has_settled) {
    sync();  // so that a winner stands through a crash, once a job has started for it
  }
}

void Coordinator::settle(JobIndex job) {
  auto [outcome, follows_failure, note] = workload_.settle(job);
  if (!outcome) {
    outcome = ledger_.standing_outcome(id_of(job));
  }
  if (!note.empty()) {
    observer_.on_note(job, note);
  }
  if (!outcome) {
    scheduler_.redefine(job, workload_.needs[job]);
    scheduler_.on_unblocked(job);
    checkpoints_.look_for(job);
    return;
  }
  pass_over(job, *outcome);
  if (outcome->state == JobState::skipped) {
    pipeline_.on_skipped(job, follows_failure);
  } else {
    pipeline_.on_ended(job, outcome->state);
  }
}

void Coordinator::pass_over(JobIndex job, const JobOutcome& outcome) {
  unsynced_.push_back({job, outcome});
  if (outcome.state == JobState::skipped) {
    ledger_.job_ended(id_of(job), outcome, 0);
  }
  scheduler_.on_skipped(job);
}

void Coordinator::note_return(JobIndex job, const std::string& error) {
  ledger_.job_returned(id_of(job), error);
  running_.erase(job);
  drain_.let_go(job);
  observer_.on_returned(job);
}

void Coordinator::explain_eagerness(JobIndex job, DeviceIndex device, const std::string& cause) {
  const std::string reason = "it will run eagerly: " + cause;
  record(job, device, "eager", reason);
  observer_.on_note(job, reason);
}

void Coordinator::on(const Interrupted& message) {
  error_ += error_.empty() ? message.error : "";
  begin_drain(ending_for(message.signal));
}

void Coordinator::begin_drain(Ending cause) {
  if (!drain_.begin(cause, cluster_.now())) {
    return;
  }
  for (const auto& [job, running] : running_) {
    drain_.await(job);
    cluster_.deliver(workload_.devices[running.device].rank, StopJob{job});
  }
}

void Coordinator::record(JobIndex job, DeviceIndex index, const std::string& action,
                         const std::string& reason, std::optional<double> predicted_gain,
                         std::optional<double> measured_gain) {
  ledger_.decided({id_of(job), name_of_device(index), action, predicted_gain.value_or(kNoNumber),
                   measured_gain.value_or(kNoNumber), reason});
}

void Coordinator::tick() {
  if (!unsynced_.empty() || cluster_.now() >= next_sync_) {
    sync();
  }
  if (const double start = cluster_.now(); start >= next_results_) {
    ledger_.write_results();
    next_results_ =
        start + std::max(kLeastResultsSeconds, (cluster_.now() - start) * kResultsTimeDivisor);
  }
  observer_.on_tick();
  next_tick_ = cluster_.now() + std::chrono::duration<double>(kTick).count();
}

void Coordinator::sync() {
  ledger_.sync();
  next_sync_ = cluster_.now() + kHistorySyncSeconds;
  for (const JobEnded& ended : std::exchange(unsynced_, {})) {
    if (is_finished(ended.outcome.state)) {
      checkpoints_.remove(ended.index);
    }
    observer_.on_ended(ended.index, ended.outcome);
  }
}

std::string Coordinator::name_of_device(DeviceIndex index) const {
  const OwnedDevice& device = workload_.devices[index];
  return fmt::format("{}/{}", device.host, device.name());
}

RunEnd coordinate(const Workload& workload, Cluster& cluster, RunRecorder& ledger,
                  RunObserver& observer) {
  return Coordinator(workload, cluster, ledger, observer).run();
}

}  // namespace packrun
