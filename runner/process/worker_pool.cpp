#include "runner/process/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace packrun {
namespace {

/// For an order that concerns a job that has started.
std::optional<uint64_t> running_job_of(const Message& order) {
  if (const auto* verdict = std::get_if<Verdict>(&order)) {
    return verdict->index;
  }
  const auto* stop = std::get_if<StopJob>(&order);
  return stop != nullptr ? std::optional(stop->index) : std::nullopt;
}

}  // namespace

WorkerPool::WorkerPool(RunDirectory directory, int rank, std::unique_ptr<WorkerProcess> spare)
    : directory_(std::move(directory)), rank_(rank), spare_(std::move(spare)) {}

WorkerPool::~WorkerPool() {
  for (Slot& slot : slots_) {
    if (slot.process) {
      slot.process->kill();
    }
  }
}

void WorkerPool::deliver(const Message& order) {
  if (const std::optional<uint64_t> job = running_job_of(order)) {
    for (Slot& slot : slots_) {
      if (slot.jobs.contains(*job)) {
        slot.process->send(order);
      }
    }
    return;
  }
  const auto* start = std::get_if<StartJob>(&order);
  Slot& slot = start != nullptr ? slot_for(start->gpu, !start->own_process)
                                : slot_for(std::get<PreloadJob>(order).gpu, true);
  if (!slot.process) {
    launch(slot);
  }
  if (start != nullptr) {
    (start->probe_only ? slot.probes : slot.jobs).insert(start->index);
    slot.preloads.erase(start->index);
  } else {
    slot.preloads = {std::get<PreloadJob>(order).index};
  }
  slot.process->send(order);
}

std::vector<Message> WorkerPool::poll(std::chrono::microseconds timeout) {
  std::vector<pollfd> descriptors;
  for (const Slot& slot : slots_) {
    if (slot.process) {
      slot.process->add_readiness(descriptors);
    }
  }
  wait_for(descriptors, timeout);
  std::vector<Message> messages;
  auto descriptor = descriptors.begin();
  for (Slot& slot : slots_) {
    if (!slot.process) {
      continue;
    }
    const bool is_ready = descriptor[0].revents != 0 || descriptor[1].revents != 0;
    descriptor += 2;
    if (is_ready) {
      collect(slot, messages);
    }
  }
  if (std::any_of(messages.begin(), messages.end(), [](const Message& message) {
        const auto* set_back = std::get_if<JobSetBack>(&message);
        return set_back != nullptr && set_back->setback == Setback::out_of_memory;
      })) {
    end_idle_gpu_workers();
  }
  return messages;
}

WorkerPool::Slot& WorkerPool::slot_for(int gpu, bool has_lanes) {
  for (Slot& slot : slots_) {
    const bool has_room = has_lanes || (slot.jobs.empty() && slot.probes.empty());
    if (slot.gpu == gpu && slot.has_lanes == has_lanes && has_room) {
      return slot;
    }
  }
  return slots_.emplace_back(Slot{gpu, has_lanes});
}

/// Each holds a context and cached data, which the job that ran out of memory may need.
void WorkerPool::end_idle_gpu_workers() {
  for (Slot& slot : slots_) {
    if (slot.gpu != kCpu && slot.jobs.empty() && slot.probes.empty()) {
      slot = Slot{slot.gpu, slot.has_lanes};
    }
  }
}

void WorkerPool::launch(Slot& slot) {
  slot.process = spare_ ? std::move(spare_) : std::make_unique<WorkerProcess>(slot.has_lanes);
  slot.process->log().write_to(directory_.logs() /
                               fmt::format("rank{}-worker{}.log", rank_, &slot - slots_.data()));
  slot.process->send(AssignWorker{slot.gpu, slot.has_lanes, directory_.root});
}

void WorkerPool::collect(Slot& slot, std::vector<Message>& messages) {
  for (Message& message : slot.process->exchange()) {
    if (const auto* ended = std::get_if<JobEnded>(&message)) {
      slot.jobs.erase(ended->index);
    } else if (const auto* set_back = std::get_if<JobSetBack>(&message)) {
      slot.jobs.erase(set_back->index);
    } else if (const auto* stopped = std::get_if<JobStopped>(&message)) {
      slot.jobs.erase(stopped->index);
    } else if (const auto* probe = std::get_if<ProbeEnded>(&message)) {
      slot.probes.erase(probe->index);
    }
    messages.push_back(std::move(message));
  }
  if (slot.process->has_died()) {
    bury(slot, messages);
  }
}

void WorkerPool::bury(Slot& slot, std::vector<Message>& messages) {
  const std::string cause = slot.process->cause_of_death();
  const Setback setback = slot.jobs.size() + slot.probes.size() + slot.preloads.size() == 1
                              ? Setback::own_worker_died
                              : Setback::shared_worker_died;
  for (const uint64_t job : slot.jobs) {
    messages.emplace_back(JobSetBack{job, setback, cause});
  }
  for (const uint64_t probe : slot.probes) {
    messages.emplace_back(ProbeEnded{probe});
  }
  slot = Slot{slot.gpu, slot.has_lanes};
}

}  // namespace packrun
