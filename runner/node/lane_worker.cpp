#include "runner/node/lane_worker.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runner/job/setting_views.h"

namespace packrun {

std::deque<StartJob>::const_iterator LaneWorker::stopped_by(const Message& order) const {
  const auto* stop = std::get_if<StopJob>(&order);
  return std::ranges::find_if(waiting_, [&](const StartJob& start) {
    return stop != nullptr && start.index == stop->index && !start.probe_only;
  });
}

bool LaneWorker::accepts(const Message& order) const {
  return lanes_->accepts(order) || stopped_by(order) != waiting_.end();
}

void LaneWorker::deliver(const Message& order) {
  const auto* start = std::get_if<StartJob>(&order);
  if (start != nullptr && start->job.settings.get_or(kCompiledKey, false) &&
      !tried_kinds_.contains(start->kind)) {
    if (!lanes_->is_idle() && !start->is_gpu_exclusive) {
      if (!kind_in_hand_) {
        compile(*start);
      }
      waiting_.push_back(*start);
      return;
    }
    tried_kinds_.insert(start->kind);
  }
  // Only the worker can tell whether the job has state to keep.
  if (const auto stopped = stopped_by(order); stopped != waiting_.end()) {
    lanes_->deliver(*stopped);
    waiting_.erase(stopped);
  }
  lanes_->deliver(order);
}

void LaneWorker::compile(StartJob order) {
  order.probe_only = true;
  order.wants_profile = order.wants_trace = false;
  compiler_->deliver(order);
  kind_in_hand_ = order.kind;
}

void LaneWorker::add_readiness(std::vector<pollfd>& descriptors) const {
  lanes_->add_readiness(descriptors);
  compiler_->add_readiness(descriptors);
}

std::vector<Message> LaneWorker::exchange() {
  std::vector<Message> messages = lanes_->exchange();
  if (kind_in_hand_) {
    compiler_->exchange();  // whatever went wrong there, the job itself will meet and report
    proceed(messages);
  }
  return messages;
}

void LaneWorker::proceed(std::vector<Message>& messages) {
  const bool has_compiled = compiler_->is_idle();
  if (!has_compiled && !lanes_->is_idle() && !waiting_.empty()) {
    return;
  }
  const uint64_t kind = std::exchange(kind_in_hand_, std::nullopt).value();
  if (has_compiled) {
    tried_kinds_.insert(kind);
  } else {
    compiler_->abandon();
  }
  for (const StartJob& order : std::exchange(waiting_, {})) {
    try {
      deliver(order);
    } catch (const std::exception& error) {
      std::ranges::move(refusal_of(order, error), std::back_inserter(messages));
    }
  }
  compiler_->release_idle_gpu();
}

void LaneWorker::kill_if_hung() {
  lanes_->kill_if_hung();
  compiler_->kill_if_hung();
}

bool LaneWorker::holds_gpu(int gpu) const {
  return lanes_->holds_gpu(gpu) || compiler_->holds_gpu(gpu);
}

void LaneWorker::kill() {
  lanes_->kill();
  compiler_->kill();
}

}  // namespace packrun
