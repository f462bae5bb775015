// Tries a model on a few samples, to find what its author has left undeclared, and whether it sees
// the answers that it is scored on.
#pragma once

#include <ATen/ops/arange.h>

#include <algorithm>
#include <set>

#include "runner/worker/data/dataset.h"
#include "runner/worker/data/python_batches.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// `rows` samples from `first` on, as the model will get them. They wrap round the split's end.
inline sdk::Tensors read_batch(const Dataset& dataset, Split split, int64_t rows,
                               int64_t first = 0) {
  const DataDescription& data = dataset.description();
  const at::Tensor samples = at::arange(rows, at::kLong).add(first).remainder(data.samples[split]);
  HostBatch read = data.has_whole_batches ? PythonBatches(dataset, split).read(samples, 0, 0)
                                          : HostBatch{dataset.read(split, samples)};
  read.fields.front() = read.whole.defined() ? read.whole : read.fields.front();
  sdk::Tensors batch;
  auto tensor = read.fields.begin();
  for (const FieldDescription& field : data.fields(split)) {
    batch.add(field.name,
              field.storage == kernels::Storage::bytes ? tensor->to(at::kFloat) : *tensor);
    ++tensor;
  }
  if (data.target_is_input) {
    batch.add(kTargetName, batch[kInputName].clone());
  }
  return batch;
}

/// Real batches can be too slow on the CPU. A batch of one is tried if it will occur, since batch
/// norm cannot train on it.
inline std::set<int64_t> rows_to_try(const PhasePlan& plan, const PluginModel& model) {
  const int64_t most = model.has_fixed_batch() ? plan.order.batch_size : 2;
  return {std::min(plan.order.batch_size, most), std::min(plan.last_batch_size(), most)};
}

/// The `number`th batch of the largest size that is tried.
inline sdk::Tensors tried_batch(const Dataset& dataset, const PhasePlan& plan,
                                const PluginModel& model, int64_t number = 0) {
  const int64_t rows = *rows_to_try(plan, model).rbegin();
  return read_batch(dataset, plan.split, rows, number * rows);
}

/// A phase that runs in evaluation mode, or else training.
inline Phase evaluating_phase(const JobPlan& plan) {
  if (plan.has(Phase::validation)) {
    return Phase::validation;
  }
  return plan.has(Phase::scoring) ? Phase::scoring : Phase::training;
}

/// Throws SettingError if the model has a loss that the job would pass over unasked.
void check_declared_loss(const JobPlan& plan, const Dataset& dataset, PluginModel& model);

/// Throws SettingError if the model has a layer, parameter or buffer that packrun would not see.
/// It changes the model's weights. `twin` is the same model, built from another seed.
void check_registration(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                        PluginModel& model, PluginModel& twin);

/// For data with a `trained_shape`. Throws SettingError unless the model pools over positions.
void check_pools(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                 PluginModel& model);

/// Whether, in the first samples, the target at each position is the input at the next.
bool predicts_next_position(const Dataset& dataset, Split split);

/// Throws SettingError if a prediction depends on later positions. It changes the model's weights.
void check_causal(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                  PluginModel& model);

}  // namespace packrun::worker
