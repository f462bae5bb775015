#include "runner/worker/loader.h"

#include <algorithm>

#include "runner/job/python_call.h"
#include "runner/job/sharing_keys.h"
#include "runner/protocol/job_output.h"
#include "runner/protocol/worker_activity.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/plan/stopwatch.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/plugin_host/python_turn.h"
#include "runner/worker/state/weights.h"
#include "runner/worker/trunk/trunk.h"

namespace packrun::worker {
namespace {

// Idle models are outside the scheduler's count, so they get a small share of the memory.
constexpr int64_t kIdleMemoryDivisor = 50;
constexpr size_t kMostIdleModels = 64;

bool can_reuse_model(const Settings& settings, const JobPlan& plan) {
  return !plan.has(Phase::training) && settings.has("weights") && !settings.has("weights_skip") &&
         !uses_python(settings) && !plan.compiles;
}

/// Has a training job score in large batches if its model is only dense layers, whose results
/// cannot depend on a batch's other samples. Those of dropout and norms can.
void widen_scoring(JobPlan& plan, const PluginModel& model) {
  if (!plan.has(Phase::training) || model.has_fixed_batch() || model.has_loss()) {
    return;
  }
  int64_t widest = 0;
  for (const sdk::DenseLayer& layer : model.dense_layers()) {
    // Without a bias they cannot, but checkpoints of such jobs count the small batches.
    if (layer.dropout > 0 || !layer.norm.kind.empty() || !layer.bias.defined()) {
      return;
    }
    for (const int64_t size : layer.weight.sizes()) {
      widest = std::max(widest, size);
    }
  }
  if (widest > 0) {
    plan.widen_scoring(widest);
  }
}

}  // namespace

std::string shape_key(const DataDescription& data) {
  std::string key = c10::str(data.classes, data.ignored_label ? "-" : "");
  for (const FieldDescription& field : data.inputs) {
    key += c10::str(";", field.name, at::IntArrayRef(field.shape), field.value_count);
  }
  for (const Split split : kSplits) {
    key += data.loaders[split].streams ? c10::str(";streams ", name_of(split)) : "";
  }
  // Python sees the types and the structure of a batch.
  key += data.python ? data.python->layout : "";
  return data.target ? c10::str(key, ";", at::IntArrayRef(data.target->shape)) : key;
}

std::string build_key(const Settings& settings, const JobPlan& plan, const DataDescription& data) {
  return c10::str(model_key(settings), shape_key(data), at::IntArrayRef(plan.batch_sizes()),
                  plan.has(Phase::validation) || plan.has(Phase::scoring), plan.may_fuse);
}

Loading Loader::load(uint64_t index, Job job) {
  const auto is_taken = std::make_shared<std::atomic_flag>();
  return {thread_.run([this, is_taken, index, job = std::move(job)] {
            return is_taken->test_and_set() ? nullptr : load_now(index, job);
          }),
          is_taken};
}

void Loader::recycle(const Settings& settings, LoadedJob job) {
  if (!can_reuse_model(settings, job.plan) || job.model.has_transient_state()) {
    return;
  }
  IdleModel idle{build_key(settings, job.plan, job.description()), std::move(job.model)};
  thread_.run([this, idle = std::move(idle)]() mutable {
    idle_models_.push_front(std::move(idle));
    int64_t bytes = 0;
    size_t count = 0;
    idle_models_.remove_if([&](const IdleModel& other) {
      bytes += other.model.state_bytes();
      return ++count > kMostIdleModels || bytes > device_->memory_bytes() / kIdleMemoryDivisor;
    });
  });
}

void Loader::drop_unused() {
  thread_.run([this] {
    idle_models_.clear();
    trunks_.drop_unused();
    data_.drop_unused();
  });
}

std::unique_ptr<LoadedJob> Loader::load_now(uint64_t index, const Job& order) {
  std::optional<PythonTurn> turn(std::in_place);
  const std::shared_lock not_during_check(capture_check_mutex());
  const ActivityScope scope(own_activity().loader, index);
  const PrintingAs printing(order.id);
  const Settings& settings = order.settings;
  std::shared_ptr<const PlacedData> data = data_.place(settings, order.parent_statistics, *device_);
  JobPlan plan(settings, data->host->description());
  if (plan.balances_classes) {
    plan.balance_classes(data->host->class_counts());
  }
  std::unique_ptr<LoadedJob> job;
  const Stopwatch watch;
  device_->run_aside([&] {
    PluginModel model = obtain_model(settings, plan, data->host->description());
    job =
        std::make_unique<LoadedJob>(LoadedJob{std::move(data), std::move(plan), std::move(model)});
    if (job->plan.saves_only_trained) {
      job->start = describe_start(settings, job->model.saved_state());
    }
  });
  job->model.drop_idle_phases(job->plan);
  if (std::ranges::none_of(
          kSplits, [&](Split split) { return job->description().loaders[split].streams; })) {
    widen_scoring(job->plan, job->model);
  }
  const bool keeps_features = may_keep_features(job->plan, job->description(), Phase::training);
  JobPlan studied = job->plan;
  // Features of samples are found and kept in the model's own layout.
  studied.is_channels_last = studied.is_channels_last && !keeps_features;
  job->trunk = trunks_.find(settings, studied, job->data, job->model, *device_, turn);
  if (job->trunk) {
    job->plan = std::move(studied);
  }
  job->load_seconds = watch.seconds();
  return job;
}

PluginModel Loader::obtain_model(const Settings& settings, const JobPlan& plan,
                                 const DataDescription& data) {
  if (can_reuse_model(settings, plan)) {
    const std::string key = build_key(settings, plan, data);
    const auto idle = std::ranges::find(idle_models_, key, &IdleModel::key);
    if (idle != idle_models_.end() && load_whole_weights(settings, idle->model.saved_state())) {
      PluginModel model = std::move(idle->model);
      idle_models_.erase(idle);
      return model;
    }
  }
  JobPlan building = plan;
  building.seed = seed_of_model(settings);
  PluginModel model(settings, building, data);
  model.move_to(device_->id());
  if (settings.has("weights")) {
    load_weights(settings, model.saved_state());
  }
  return model;
}

}  // namespace packrun::worker
