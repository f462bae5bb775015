#include "schedulers/packing/queue.h"

#include <algorithm>
#include <utility>

namespace packrun {
namespace {

// These bound the cost of an event, however many kinds and data sets a run has.
constexpr size_t kLookAhead = 16;
constexpr size_t kLookAheadByDataset = 2;
// Only to order jobs of one kind: scoring a batch has no backward pass.
constexpr double kStepsPerScoringBatch = 1.0 / 3;

}  // namespace

void Queue::add(JobIndex job, JobNeeds needs, double left, std::optional<GpuTypeIndex> tied_to) {
  const Work work = std::exchange(needs.work, {}) * left;
  const auto [entry, is_new] = queue_by_needs_.try_emplace({needs, tied_to}, queues_.size());
  if (is_new) {
    queues_by_kind_[needs.kind].push_back(queues_.size());
    queues_.push_back({needs, tied_to});
  }
  jobs_.resize(std::max(jobs_.size(), job + 1));
  jobs_[job] = {entry->second, work, true};
  KindQueue& queue = queues_[entry->second];
  unlist(queue);
  queue.jobs.insert(queue.jobs.end(), place_of(job));
  queue.work.steps += work.steps;
  queue.work.scoring_batches += work.scoring_batches;
  list(queue);
}

void Queue::remove(JobIndex job) {
  Entry& entry = jobs_[job];
  KindQueue& queue = queues_[entry.queue];
  unlist(queue);
  entry.is_waiting = false;
  queue.jobs.erase(place_of(job));
  queue.work.steps -= entry.work.steps;
  queue.work.scoring_batches -= entry.work.scoring_batches;
  list(queue);
}

void Queue::rerank(KindIndex kind) {
  for (const size_t queue : queues_by_kind_[kind]) {
    unlist(queues_[queue]);
    list(queues_[queue]);
  }
}

std::vector<JobIndex> Queue::front(GpuTypeIndex type, std::span<const size_t> datasets) const {
  std::vector<JobIndex> jobs;
  const auto take = [&](const std::set<Rank>& ranks, size_t count) {
    for (auto rank = ranks.begin(); rank != ranks.end() && count > 0; ++rank) {
      const JobIndex job = rank->place.second;
      if (queues_[jobs_[job].queue].tied_to.value_or(type) == type) {
        --count;
        if (std::find(jobs.begin(), jobs.end(), job) == jobs.end()) {
          jobs.push_back(job);
        }
      }
    }
  };
  const Order& order = type == kCpuType ? for_cpus_ : for_gpus_;
  take(order.unprofiled, kLookAhead);
  take(order.profiled, kLookAhead);
  for (const size_t dataset : datasets) {
    if (const auto found = order.by_dataset.find(dataset); found != order.by_dataset.end()) {
      take(found->second, kLookAheadByDataset);
    }
  }
  return jobs;
}

std::vector<JobIndex> Queue::shortest_for_any_device() const {
  std::vector<JobIndex> jobs;
  for (auto rank = for_any_device_.rbegin();
       rank != for_any_device_.rend() && jobs.size() < kLookAhead; ++rank) {
    jobs.push_back(queues_[jobs_[rank->place.second].queue].jobs.rbegin()->second);
  }
  return jobs;
}

bool Queue::share_queue(JobIndex one, JobIndex other) const {
  return jobs_[one].queue == jobs_[other].queue;
}

std::optional<JobIndex> Queue::next_to_preload(JobIndex job) const {
  const KindQueue& queue = queues_[jobs_[job].queue];
  const auto next =
      queue.last_preloaded ? queue.jobs.upper_bound(*queue.last_preloaded) : queue.jobs.begin();
  return next == queue.jobs.end() ? std::nullopt : std::optional(next->second);
}

void Queue::mark_preloaded(JobIndex job) {
  queues_[jobs_[job].queue].last_preloaded = place_of(job);
}

bool Queue::is_news(JobIndex job, Reason reason) {
  return queues_[jobs_[job].queue].reported.insert(reason).second;
}

Queue::Place Queue::place_of(JobIndex job) const {
  const Work& work = jobs_[job].work;
  return {-(work.steps + work.scoring_batches * kStepsPerScoringBatch), job};
}

void Queue::list(KindQueue& queue) {
  if (queue.jobs.empty()) {
    return;
  }
  const JobNeeds& needs = queue.needs;
  Order& order = needs.on_gpu ? for_gpus_ : for_cpus_;
  const Estimate* estimate = estimates_->reference(needs.kind, needs.on_gpu);
  queue.is_profiled = estimate != nullptr;
  if (estimate == nullptr) {
    queue.rank = {estimates_->is_requested(needs.kind, needs.on_gpu), *queue.jobs.begin()};
    order.unprofiled.insert(queue.rank);
    return;
  }
  const JobIndex head = queue.jobs.begin()->second;
  queue.rank = {true, {-seconds_alone(jobs_[head].work, estimate->profile), head}};
  order.profiled.insert(queue.rank);
  order.by_dataset[needs.dataset].insert(queue.rank);
  if (needs.on_gpu) {
    queue.seconds_in_turn = seconds_alone(queue.work, estimate->profile);
    queue.seconds_packed = queue.seconds_in_turn / (needs.may_share ? estimate->copies_gain : 1);
    seconds_in_turn_ += queue.seconds_in_turn;
    seconds_packed_ += queue.seconds_packed;
    if (needs.may_use_cpu && !queue.tied_to) {
      for_any_device_.insert(queue.rank);
    }
  }
}

void Queue::unlist(const KindQueue& queue) {
  if (queue.jobs.empty()) {
    return;
  }
  Order& order = queue.needs.on_gpu ? for_gpus_ : for_cpus_;
  if (!queue.is_profiled) {
    order.unprofiled.erase(queue.rank);
    return;
  }
  order.profiled.erase(queue.rank);
  order.by_dataset[queue.needs.dataset].erase(queue.rank);
  for_any_device_.erase(queue.rank);
  seconds_in_turn_ -= queue.seconds_in_turn;
  seconds_packed_ -= queue.seconds_packed;
}

}  // namespace packrun
