#include "runner/node/torch_worker.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runner/job/command_line.h"
#include "runner/job/setting_views.h"
#include "runner/keeper/invocation.h"

namespace packrun {
namespace {

double standstill_limit(const Job& job) {
  const RunLimits limits(job.settings);
  return std::min(limits.hang_seconds, limits.timeout_seconds);
}

}  // namespace

TorchWorker::TorchWorker(AssignWorker assignment, std::filesystem::path log,
                         std::unique_ptr<WorkerProcess> spare, std::function<bool(int)> is_gpu_held,
                         std::vector<int> whole_gpus, Variables variables)
    : assignment_(std::move(assignment)),
      log_(std::move(log)),
      spare_(std::move(spare)),
      is_gpu_held_(std::move(is_gpu_held)),
      whole_gpus_(std::move(whole_gpus)),
      variables_(std::move(variables)) {}

bool TorchWorker::accepts(const Message& order) const {
  if (const auto* start = std::get_if<StartJob>(&order)) {
    return !is_command(start->job.settings) && start->whole_gpus == whole_gpus_ &&
           start->gpu == assignment_.gpu && start->own_process != assignment_.has_lanes &&
           (assignment_.has_lanes || current_.is_idle());
  }
  if (const auto* hint = std::get_if<PreloadJob>(&order)) {
    return hint->gpu == assignment_.gpu && assignment_.has_lanes;
  }
  const auto* stop = std::get_if<StopJob>(&order);
  return current_.jobs.contains(stop != nullptr ? stop->index : std::get<Verdict>(order).index);
}

void TorchWorker::deliver(const Message& order) {
  const auto* start = std::get_if<StartJob>(&order);
  if (start != nullptr && start->wants_new_worker && current_.is_idle()) {
    current_ = {};
  }
  if (!current_.process) {
    AssignWorker assignment = assignment_;
    Variables variables = variables_;
    if (!whole_gpus_.empty()) {
      assignment.gpu = 0;
      variables["CUDA_VISIBLE_DEVICES"] = keeper::visible_devices_for(whole_gpus_);
    }
    current_.process = spare_ ? std::move(spare_)
                              : std::make_unique<WorkerProcess>(assignment_.has_lanes, variables);
    current_.process->reset_watchdog();
    current_.process->log().write_to(log_);
    current_.process->send(assignment);
  }
  if (start != nullptr) {
    ++current_.orders;
    (start->probe_only ? current_.probes : current_.jobs)[start->index] =
        standstill_limit(start->job);
    current_.preloads.erase(start->index);
  } else if (const auto* hint = std::get_if<PreloadJob>(&order)) {
    ++current_.orders;
    current_.preloads = {{hint->index, standstill_limit(hint->job)}};
  }
  if (start != nullptr && !whole_gpus_.empty()) {
    StartJob renumbered = *start;
    renumbered.gpu = 0;
    current_.process->send(renumbered);
  } else {
    current_.process->send(order);
  }
}

void TorchWorker::add_readiness(std::vector<pollfd>& descriptors) const {
  if (current_.process) {
    current_.process->add_readiness(descriptors);
  }
}

std::vector<Message> TorchWorker::exchange() {
  std::vector<Message> messages;
  if (!current_.process) {
    return messages;
  }
  for (Message& message : current_.process->exchange()) {
    if (const auto* ended = std::get_if<JobEnded>(&message)) {
      current_.jobs.erase(ended->index);
    } else if (const auto* attempt_failed = std::get_if<AttemptFailed>(&message)) {
      current_.jobs.erase(attempt_failed->index);
    } else if (const auto* stopped = std::get_if<JobStopped>(&message)) {
      current_.jobs.erase(stopped->index);
    } else if (const auto* probe = std::get_if<ProbeEnded>(&message)) {
      current_.probes.erase(probe->index);
    } else if (const auto* refusal = std::get_if<Interrupted>(&message)) {
      current_.refusal = refusal->error;
      kill();
      continue;
    }
    messages.push_back(std::move(message));
  }
  if (current_.process->has_died()) {
    report_death(std::exchange(current_, {}), messages);
  } else if (!whole_gpus_.empty() && current_.is_idle()) {
    current_ = {};  // the next jobs on those GPUs may be another rank's
  }
  return messages;
}

void TorchWorker::kill_if_hung() {
  if (!current_.is_idle()) {
    current_.process->kill_if_hung(current_.is_shared(),
                                   [&](uint64_t job) { return current_.limit_of(job); });
  } else if (current_.process) {
    current_.process->reset_watchdog();
  }
}

bool TorchWorker::holds_gpu(int gpu) const {
  return gpu == assignment_.gpu && current_.process && current_.process->activity().has_device;
}

void TorchWorker::release_idle_gpu() {
  if (assignment_.gpu != kCpu && current_.is_idle()) {
    current_ = {};
  }
}

void TorchWorker::kill() {
  if (current_.process) {
    current_.process->kill();
  }
}

void TorchWorker::report_death(const Instance& dead, std::vector<Message>& messages) const {
  WorkerDied death = dead.death();
  // Whether it would have lived with fewer others beside it.
  const bool lacked_memory =
      dead.refusal.empty()
          ? !assignment_.has_lanes && !death.hung && dead.process->ending().ran_out_of_memory
          : dead.refusal.find("out of memory") != std::string::npos &&
                is_gpu_held_(assignment_.gpu);
  if (lacked_memory) {
    for (const uint64_t job : death.jobs) {
      messages.emplace_back(AttemptFailed{job, RetryCause::out_of_memory, death.message});
    }
  } else if (!death.jobs.empty()) {
    messages.emplace_back(std::move(death));
  }
  for (const auto& probe : dead.probes) {
    messages.emplace_back(ProbeEnded{probe.first});
  }
}

double TorchWorker::Instance::limit_of(uint64_t job) const {
  for (const JobDeadlines* deadlines : {&jobs, &probes, &preloads}) {
    if (const auto found = deadlines->find(job); found != deadlines->end()) {
      return found->second;
    }
  }
  return Watchdog::kOwnCodeSeconds;
}

WorkerDied TorchWorker::Instance::death() const {
  const Subprocess::Ending& ending = process->ending();
  const std::optional<Watchdog::Hang>& hang = process->hang();
  WorkerDied died{.message = process->cause_of_death()};
  if (!refusal.empty()) {
    died = {WorkerDied::Cause::no_device, refusal};
  } else if (!hang && ending.was_killed && !ending.ran_out_of_memory) {
    died.cause = WorkerDied::Cause::killed;
  } else if (!process->activity().has_device && !ending.ran_out_of_memory) {
    died.cause = WorkerDied::Cause::no_device;
    died.message = fmt::format("a worker cannot start on {}: {}", host_name(), died.message);
  }
  for (const auto& job : jobs) {
    died.jobs.push_back(job.first);
  }
  const uint64_t named = hang ? hang->job : process->activity().crashed_in.load();
  died.suspect = named != WorkerActivity::kNoJob ? std::optional(named) : std::nullopt;
  died.hung = hang.has_value();
  // An earlier job may have damaged the process, but hardly so that it hangs in this one.
  died.is_certain = orders == 1 || (!is_shared() && hang && jobs.contains(named));
  return died;
}

}  // namespace packrun
