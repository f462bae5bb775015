#include "runner/worker/running/replay_guard.h"

#include <iostream>
#include <utility>

#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/running/replay_tuning.h"

namespace packrun::worker {
namespace {

// A first step may fill caches, the second shows what changes, and the third on which line.
constexpr int kMostFailures = 3;
// Up to four steps of a stretch that replaces tensors are watched, which is slower than eager.
constexpr int64_t kLeastReplacingStretch = 16;

Segment shape_of(Segment segment) {
  segment.batches = 1;
  return segment;
}

/// Batches of any size change alike, but a step that leaves out the update shows nothing of that.
Segment family_of(const Segment& segment) {
  return {.phase = segment.phase, .defers_update = segment.defers_update};
}

}  // namespace

ReplayGuard::ReplayGuard(Steps& steps, c10::Device device, std::set<Phase> replacing_phases)
    : steps_(&steps), device_(device), replacing_phases_(std::move(replacing_phases)) {
  for (const Phase phase : kPhases) {
    families_[{.phase = phase}] = {};
  }
  families_[{.phase = Phase::training, .defers_update = true}] = {};
}

bool ReplayGuard::allows(const Segment& segment) const {
  const auto shape = shapes_.find(shape_of(segment));
  const Family& family = families_.at(family_of(segment));
  return shape != shapes_.end() && shape->second.is_confirmed && !family.is_unsure &&
         !family.is_audited;
}

bool ReplayGuard::replaces_tensors(const Segment& segment) const {
  const auto shape = shapes_.find(shape_of(segment));
  return shape != shapes_.end() && shape->second.replaces_tensors;
}

bool ReplayGuard::may_replace_tensors(const Segment& segment) const {
  const JobPlan& plan = steps_->job().plan;
  return replacing_phases_.contains(segment.phase) &&
         segment.rows == plan.at(segment.phase).order.batch_size &&
         stretch_of(plan, segment.phase) >= kLeastReplacingStretch &&
         !steps_->python()->has_unlike_steps(segment.phase);
}

std::string ReplayGuard::obstacle(Phase phase) const {
  for (const auto& [segment, shape] : shapes_) {
    if (segment.phase == phase && shape.failures >= kMostFailures) {
      return shape.obstacle;
    }
  }
  return "";
}

void ReplayGuard::open(Phase phase, int64_t first_batch, bool is_unsure) {
  for (auto& [segment, family] : families_) {
    if (segment.phase != phase) {
      continue;
    }
    family.is_unsure = family.is_unsure || is_unsure;
    // For state that cannot be seen, as in an extension. The gaps double, to spare short epochs.
    if (first_batch >= family.next_audit) {
      family.is_audited = true;
      family.next_audit = 2 * first_batch;
    }
  }
  for (auto& [segment, shape] : shapes_) {
    if (segment.phase == phase && families_.at(family_of(segment)).is_unsure) {
      shape.failures = std::min(shape.failures, kMostFailures - 1);
    }
  }
}

sdk::Tensors ReplayGuard::run(const Segment& segment, Lane& lane) {
  if (shapes_[segment].failures >= kMostFailures) {
    doubt_all();
    was_training_ = segment.phase == Phase::training;
    return steps_->run(segment, lane);
  }
  PythonCourse& python = *steps_->python();
  python.announce(segment.phase, 0);  // which brings the schedules up to date
  // A model's own train() may do anything, so no phase is replayed until a step after it is seen.
  const bool trains = segment.phase == Phase::training;
  if (PluginModel& model = steps_->job().model;
      !model.is_lightning() && std::exchange(was_training_, trains) != trains) {
    model.set_training(trains);
    doubt_all();
  }
  python.watch(/*finds_line=*/shapes_[segment].failures == kMostFailures - 1);
  const OperatorTrace trace(device_);
  HostConstants constants;
  const HostConstants::Scope scope(constants, device_, /*is_capture=*/false);
  sdk::Tensors outputs = steps_->run(segment, lane);
  judge(segment, trace, constants, python.changes());
  return outputs;
}

std::function<void()> ReplayGuard::for_capture(const Segment& segment, Lane& lane) {
  return [this, segment, &lane] {
    const HostConstants::Scope scope(shapes_.at(shape_of(segment)).constants, device_,
                                     /*is_capture=*/true);
    steps_->run(segment, lane);
  };
}

void ReplayGuard::judge(const Segment& segment, const OperatorTrace& trace,
                        const HostConstants& constants, const StepChange& change) {
  Shape& shape = shapes_[segment];
  Family& family = families_.at(family_of(segment));
  const bool replaces = change.only_replaces_tensors && may_replace_tensors(segment);
  std::string obstacle = change.text.empty() || replaces ? trace.obstacle() : change.text;
  const uint64_t signature = trace.signature() ^ constants.signature();
  const bool is_same = obstacle.empty() && shape.signature == signature;
  if (!is_same && shape.is_confirmed && !family.is_unsure) {
    throw CaptureError("its step has changed by itself, through state that packrun cannot see" +
                       (obstacle.empty() ? "" : ", and now " + obstacle));
  }
  if (replaces) {
    doubt_all();  // the other steps' graphs may read the old ones
    shape.replaces_tensors = true;
  }
  if (is_same) {
    shape.is_confirmed = true;
    shape.failures = 0;
    family.is_unsure = family.is_audited = false;
    return;
  }
  if (obstacle.empty()) {
    const bool differs = shape.signature && !shape.is_confirmed;
    if (shape.is_confirmed) {
      drop_graphs();
    }
    shape.signature = signature;
    shape.older = trace.older();
    shape.constants = constants;
    if (!differs) {
      return;
    }
    obstacle = replaces ? change.text
                        : "differs from one batch to the next, in its operators or their numbers";
  } else {
    doubt_all();
    shape.signature = shape.is_confirmed ? shape.signature : std::nullopt;
  }
  shape.obstacle = c10::str("its ", name_of(segment.phase), " step ", obstacle);
  const JobPlan& plan = steps_->job().plan;
  const bool is_usual = segment.rows == plan.at(segment.phase).order.rows_in(0);
  if (++shape.failures == kMostFailures && is_usual && !std::exchange(family.has_said_why, true)) {
    std::cerr << shape.obstacle + ", so it is not captured\n";
  }
}

void ReplayGuard::doubt_all() {
  for (auto& each : families_) {
    each.second.is_unsure = true;
  }
}

void ReplayGuard::drop_graphs() {
  ++generation_;
  for (auto& [segment, shape] : shapes_) {
    shape = {.replaces_tensors = shape.replaces_tensors,
             .failures = shape.failures,
             .obstacle = shape.obstacle};
  }
}

}  // namespace packrun::worker
