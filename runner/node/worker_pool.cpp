#include "runner/node/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "runner/node/torch_worker.h"

namespace packrun {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};

bool reports_lack_of_memory(const Message& message) {
  const auto* attempt_failed = std::get_if<AttemptFailed>(&message);
  return attempt_failed != nullptr && attempt_failed->cause == RetryCause::out_of_memory;
}

}  // namespace

WorkerPool::WorkerPool(RunDirectory directory, int rank, std::unique_ptr<WorkerProcess> spare)
    : directory_(std::move(directory)), rank_(rank), spare_(std::move(spare)) {}

WorkerPool::~WorkerPool() {
  std::ranges::for_each(executors_, &Executor::kill);
}

void WorkerPool::deliver(const Message& order) {
  const auto found =
      std::ranges::find_if(executors_, [&](const auto& each) { return each->accepts(order); });
  Executor* executor = found != executors_.end() ? found->get() : add_executor_for(order);
  if (executor == nullptr) {
    return;
  }
  try {
    executor->deliver(order);
  } catch (const std::exception& error) {
    refusals_.emplace_back(Interrupted{host_name() + ": " + error.what()});
    if (const auto* start = std::get_if<StartJob>(&order)) {
      refusals_.push_back(start->probe_only ? Message(ProbeEnded{start->index})
                                            : JobStopped{start->index});
    }
  }
}

Executor* WorkerPool::add_executor_for(const Message& order) {
  AssignWorker assignment;
  if (const auto* start = std::get_if<StartJob>(&order)) {
    assignment = {start->gpu, !start->own_process, directory_.root};
  } else if (const auto* hint = std::get_if<PreloadJob>(&order)) {
    assignment = {hint->gpu, /*has_lanes=*/true, directory_.root};
  } else {
    return nullptr;
  }
  const auto is_gpu_held = [this](int gpu) {
    return std::ranges::any_of(executors_, [&](const auto& each) { return each->holds_gpu(gpu); });
  };
  const std::string log = fmt::format("rank{}-worker{}.log", rank_, executors_.size());
  executors_.push_back(std::make_unique<TorchWorker>(std::move(assignment), directory_.logs() / log,
                                                     std::move(spare_), is_gpu_held));
  return executors_.back().get();
}

std::vector<Message> WorkerPool::poll(std::chrono::microseconds timeout) {
  std::vector<pollfd> descriptors;
  std::vector<Executor*> owners;  // of each descriptor
  for (const std::unique_ptr<Executor>& executor : executors_) {
    executor->add_readiness(descriptors);
    owners.resize(descriptors.size(), executor.get());
  }
  std::vector<Message> messages = std::exchange(refusals_, {});
  wait_for(descriptors, messages.empty() ? timeout : std::chrono::microseconds(0));
  const Executor* served = nullptr;
  for (size_t index = 0; index < descriptors.size(); ++index) {
    if (descriptors[index].revents != 0 && std::exchange(served, owners[index]) != owners[index]) {
      std::ranges::move(owners[index]->exchange(), std::back_inserter(messages));
    }
  }
  if (std::ranges::any_of(messages, reports_lack_of_memory)) {
    // An idle worker holds a context and cached data, which that job may need.
    std::ranges::for_each(executors_, &Executor::release_idle_gpu);
  }
  if (const auto now = std::chrono::steady_clock::now(); now - last_watch_ >= kWatchInterval) {
    last_watch_ = now;
    std::ranges::for_each(executors_, &Executor::kill_if_hung);
  }
  return messages;
}

}  // namespace packrun
