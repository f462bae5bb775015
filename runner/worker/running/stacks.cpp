#include "runner/worker/running/stacks.h"

#include <algorithm>
#include <iostream>
#include <span>
#include <utility>

#include "runner/worker/device/errors.h"

namespace packrun::worker {
namespace {

// Twice as many were no faster.
constexpr double kWidestStack = 8;
// What its jobs each do alone they do in turn, and that may add this much to the time of a step.
constexpr double kMostInTurn = 0.5;
// Fewer jobs wait for their own kernels, and not for each other's launches.
constexpr size_t kLeastStackedJobs = 8;

}  // namespace

size_t Stacks::width_for(const StackableGraph& graph) {
  return static_cast<size_t>(kMostInTurn / std::max(graph.share_alone, kMostInTurn / kWidestStack));
}

Stacks::Member::Member(Stacks& stacks, Lane& lane, StackableGraph graph)
    : stacks_(&stacks),
      lane_(&lane),
      graph_(std::move(graph)),
      stack_(std::ranges::find_if(stacks.stacks_, [this](const Stack& stack) {
        return stack.kind == graph_.kind && stack.width == width_for(graph_) &&
               stack.members.size() < stack.width;
      })) {
  if (stack_ == stacks.stacks_.end()) {
    stack_ = stacks.stacks_.insert(stack_, Stack{graph_.kind, width_for(graph_)});
  }
  stack_->replay = nullptr;
  stack_->members.push_back(this);
}

Stacks::Member::~Member() {
  stack_->replay = nullptr;
  std::erase(stack_->members, this);
  if (stack_->members.empty()) {
    stacks_->stacks_.erase(stack_);
  }
}

void Stacks::Member::replay() {
  is_late_ = false;
  is_held_ = stacks_->pays(*stack_) && std::ranges::none_of(stack_->members, &Member::is_late_);
  if (!is_held_) {
    graph_.replay();
  } else if (std::ranges::all_of(stack_->members, &Member::is_held_)) {
    replay_together();
    lane_->enter();
    check();
  }
}

void Stacks::Member::check() const {
  if (failure_) {
    std::rethrow_exception(failure_);
  }
}

void Stacks::Member::stop_waiting() {
  for (Member* member : stack_->members) {
    member->is_late_ = !std::exchange(member->is_held_, false);
    try {
      if (!member->is_late_) {
        member->lane_->enter();
        member->graph_.replay();
      }
    } catch (const std::exception&) {
      member->failure_ = std::current_exception();
    }
  }
}

void Stacks::Member::replay_together() {
  Lane& first = *stack_->members.front()->lane_;
  const auto others = std::span(stack_->members).subspan(1);
  first.enter();
  if (!stack_->replay) {
    std::vector<StackableGraph> graphs;
    for (const Member* member : stack_->members) {
      graphs.push_back(member->graph_);
    }
    try {
      stack_->replay = first.stack(graphs);
    } catch (const std::exception& error) {
      std::cerr << "its steps cannot be stacked: " + message_of(error) + '\n';
      stack_->has_failed = true;
      stop_waiting();
      return;
    }
  }
  std::exception_ptr failure;
  try {
    for (const Member* other : others) {
      first.follow(*other->lane_);
    }
    stack_->replay();
    for (const Member* other : others) {
      other->lane_->follow(first);
    }
  } catch (const std::exception&) {
    failure = std::current_exception();  // of each, since their generators may have moved on
  }
  for (Member* member : stack_->members) {
    member->failure_ = failure;
    member->is_held_ = false;
    member->was_stacked_ = true;
  }
}

bool Stacks::pays(const Stack& stack) const {
  size_t jobs = 0;
  for (const Stack& other : stacks_) {
    jobs += other.kind == stack.kind ? other.members.size() : 0;
  }
  return !stack.has_failed && stack.members.size() > 1 && jobs >= kLeastStackedJobs;
}

}  // namespace packrun::worker
