#pragma once

#include <map>
#include <memory>

#include "formats/weights/omissions.h"
#include "runner/worker/data/batch_feed.h"
#include "runner/worker/device/idle_lanes.h"
#include "runner/worker/plan/timeline.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/steps/metric_sums.h"
#include "runner/worker/steps/python_course.h"
#include "runner/worker/steps/split_metrics.h"
#include "schedulers/cost/sharing.h"

namespace packrun::worker {

class Trunk;

/// A job whose data and model are on its device.
struct LoadedJob {
  std::shared_ptr<const PlacedData> data;
  JobPlan plan;
  PluginModel model;
  double load_seconds = 0;            ///< of the model and its weights
  formats::Omissions start = {};      ///< of every tensor, if only the trained ones are to be saved
  std::shared_ptr<Trunk> trunk = {};  ///< if something may be gained from what it does not train

  const DataDescription& description() const { return data->host->description(); }
};

/// What a job's steps compute, and all the state on the device that they change. Every kind of step
/// reads the feeds and adds to the metrics that are kept here. The job's lane must be entered for
/// each call that changes a tensor.
class Steps {
 public:
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  virtual ~Steps() = default;

  enum class Readiness { waiting, working, ready };
  /// Does a part of what only the driving thread can do before the first step. Until this says
  /// `ready`, nothing else may be called. A probe's steps are only timed.
  virtual Readiness get_ready(Lane& /*lane*/, bool /*is_probe*/) { return Readiness::ready; }
  /// Once, when the state is that of the job's next step, after any check or checkpoint.
  virtual void settle(Lane& /*lane*/, IdleLanes& /*others*/) {}
  /// What it has had in common with other jobs since then.
  virtual Sharing sharing() const { return {}; }
  /// Before each segment from then on, whether it is run or replayed. It is not captured.
  virtual void stage(const Upcoming& next, Lane& /*lane*/) { feed(next.segment.phase).stage(); }

  /// They never change.
  virtual StepTraits traits() const = 0;
  /// Queues a segment's steps, and returns the outputs of the last, unless it trains. Everything
  /// that differs from one call to the next is read on the device, so a call can be replayed.
  virtual sdk::Tensors run(const Segment& segment, Lane& lane) = 0;
  /// Adds what it knows to the profile of steps that have been timed. Kernels that it lists there
  /// are not traced.
  virtual void describe(Profile& profile) const = 0;

  // For a kind of step that has `ema` or `schedule: plateau`. Neither can be captured.
  /// Has the model hold the averaged weights, or else those that train. Most calls change nothing.
  virtual void use_averaged_weights(bool /*is_wanted*/) {}
  virtual void set_plateau_factor(double /*factor*/) {}

  // A kind of step that has state of its own extends these three.
  /// Back to the first batch, with nothing summed or learnt. The weights stay.
  virtual void rewind();
  /// Adds every tensor that a step changes, under its name in checkpoints.
  virtual void add_to(Snapshot& snapshot) const;
  virtual void resume(const CheckpointHeader& header);

  LoadedJob& job() const { return *job_; }
  BatchFeed& feed(Phase phase) { return *feeds_.at(phase); }
  MetricSums& sums() { return sums_; }
  /// Null unless some of the step comes from Python.
  PythonCourse* python() const { return python_.get(); }
  /// Null if the phase has no `metrics` to work out.
  const SplitMetrics* split_metrics(Phase phase) const;

 protected:
  Steps(LoadedJob& job, at::Device device);

 private:
  LoadedJob* job_;
  MetricSums sums_;
  std::unique_ptr<PythonCourse> python_;
  std::map<Phase, std::unique_ptr<BatchFeed>> feeds_;
  std::map<Phase, SplitMetrics> split_metrics_;
};

/// Chooses the kind of step from the job's settings and the type of the device alone, since it
/// decides the job's rounding. It may be slow, and any thread may call it. `job` must outlive them.
std::unique_ptr<Steps> make_steps(LoadedJob& job, const Device& device);

}  // namespace packrun::worker
