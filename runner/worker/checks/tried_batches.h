// The few samples on which a model is tried before it runs.
#pragma once

#include <ATen/ops/arange.h>
#include <packrun/tensors.h>

#include <algorithm>
#include <set>

#include "runner/worker/data/dataset.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// `rows` samples from `first` on, as the model will get them. They wrap round the split's end.
inline sdk::Tensors read_batch(const Dataset& dataset, Split split, int64_t rows,
                               int64_t first = 0) {
  const DataDescription& data = dataset.description();
  const Dataset::Chunk chunk =
      dataset.read(split, at::arange(rows, at::kLong).add(first).remainder(data.samples[split]));
  sdk::Tensors batch;
  auto tensor = chunk.begin();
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

/// A layer that starts at zero would hide from a check whatever comes before it.
inline void randomise_zeros(const PluginModel& model) {
  constexpr double kLargest = 0.05;
  for (const auto& [name, tensor] : model.parameters()) {
    if (tensor.is_floating_point() && tensor.is_contiguous() && !tensor.any().item<bool>()) {
      tensor.detach().uniform_(0, kLargest);
    }
  }
}

/// By more than rounding.
inline bool outputs_differ(const at::Tensor& one, const at::Tensor& other) {
  constexpr double kTolerance = 1e-4;
  if (!one.defined() || !other.defined() || one.numel() == 0 || one.sizes() != other.sizes()) {
    return false;
  }
  const auto finite = [](const at::Tensor& tensor) {
    return tensor.to(at::kDouble).nan_to_num(0, 0, 0);
  };
  return finite(one).sub(finite(other)).abs().max().item<double>() >
         kTolerance * finite(one).abs().max().item<double>();
}

}  // namespace packrun::worker
