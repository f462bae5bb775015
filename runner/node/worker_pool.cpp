#include "runner/node/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <random>
#include <utility>

#include "runner/job/command_line.h"
#include "runner/keeper/invocation.h"
#include "runner/node/command_executor.h"
#include "runner/node/lane_worker.h"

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

void WorkerPool::clear_gpus_for(const StartJob& order) {
  const bool wants_room = !order.whole_gpus.empty() || is_command(order.job.settings);
  if (order.gpu == kCpu || !(wants_room || order.is_gpu_exclusive)) {
    return;
  }
  if (wants_room) {
    spare_.reset();  // it may have made its context already
  }
  const auto taker =
      std::ranges::find_if(executors_, [&](const auto& each) { return each->accepts(order); });
  for (const int gpu : order.all_gpus()) {
    release_gpu(gpu, taker != executors_.end() ? taker->get() : nullptr);
    if (!order.command.uses_mps) {
      mps_servers_.erase(gpu);
    }
  }
}

void WorkerPool::release_gpu(int gpu, const Executor* except) {
  for (const std::unique_ptr<Executor>& executor : executors_) {
    if (executor.get() != except && executor->holds_gpu(gpu)) {
      executor->release_idle_gpu();
    }
  }
}

const std::string& WorkerPool::mps_folder(int gpu) {
  MpsServer& server = mps_servers_[gpu];
  if (!server.keeper) {
    // Not under TMPDIR, since the path of a socket must be short.
    std::random_device random;
    server.folder = fmt::format("/tmp/packrun-mps-{:08x}{:08x}", random(), random());
    Variables environment = variables_without({});
    environment["CUDA_VISIBLE_DEVICES"] = keeper::visible_devices_for({gpu});
    server.keeper = std::make_unique<KeeperProcess>("mps", server.folder, std::move(environment));
  }
  return server.folder;
}

void WorkerPool::deliver(const Message& order) {
  if (const auto* release = std::get_if<ReleaseGpu>(&order)) {
    release_gpu(release->gpu, nullptr);
    mps_servers_.erase(release->gpu);
    return;
  }
  const auto* start = std::get_if<StartJob>(&order);
  if (start != nullptr) {
    clear_gpus_for(*start);
  }
  const auto found =
      std::ranges::find_if(executors_, [&](const auto& each) { return each->accepts(order); });
  Executor* executor = found != executors_.end() ? found->get() : add_executor_for(order);
  if (executor == nullptr) {
    return;
  }
  try {
    if (start != nullptr && start->command.uses_mps) {
      StartJob client = *start;
      client.command.mps_folder = mps_folder(start->gpu);
      executor->deliver(client);
    } else {
      executor->deliver(order);
    }
  } catch (const std::exception& error) {
    std::ranges::move(refusal_of(order, error), std::back_inserter(refusals_));
  }
}

Executor* WorkerPool::add_executor_for(const Message& order) {
  AssignWorker assignment;
  std::vector<int> whole_gpus;
  if (const auto* start = std::get_if<StartJob>(&order)) {
    if (is_command(start->job.settings)) {
      return executors_.emplace_back(std::make_unique<CommandExecutor>(directory_.root)).get();
    }
    assignment = {start->gpu, !start->own_process, directory_.root};
    whole_gpus = start->whole_gpus;
  } else if (const auto* hint = std::get_if<PreloadJob>(&order)) {
    assignment = {hint->gpu, /*has_lanes=*/true, directory_.root};
  } else {
    return nullptr;
  }
  const auto is_gpu_held = [this](int gpu) {
    return std::ranges::any_of(executors_, [&](const auto& each) { return each->holds_gpu(gpu); });
  };
  const std::string log = fmt::format("rank{}-worker{}.log", rank_, executors_.size());
  auto worker = std::make_unique<TorchWorker>(assignment, directory_.logs() / log,
                                              std::move(spare_), is_gpu_held, whole_gpus);
  if (!assignment.has_lanes) {
    return executors_.emplace_back(std::move(worker)).get();
  }
  // It has no log, since the job prints all that again. Nor is there room for a copy of the data.
  auto compiler = std::make_unique<TorchWorker>(assignment, "", nullptr, is_gpu_held, whole_gpus,
                                                Variables{{"PACKRUN_RESIDENT_MB", "0"}});
  executors_.push_back(std::make_unique<LaneWorker>(std::move(worker), std::move(compiler)));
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
