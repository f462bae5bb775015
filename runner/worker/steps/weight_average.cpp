#include "runner/worker/steps/weight_average.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include <utility>

namespace packrun::worker {

WeightAverage::WeightAverage(const PluginModel& model, const std::vector<at::Tensor>& places)
    : averages_(places), first_kept_(places.size()), stands_in_(at::zeros({1}, at::kBool)) {
  const auto add = [&](const at::Tensor& tensor) {
    weights_.push_back(tensor.variable_data().as_strided({tensor.numel()}, {1}));
    if (averages_.size() < weights_.size()) {
      averages_.push_back(at::empty_like(weights_.back()));
    }
  };
  for (const sdk::NamedTensor& parameter : model.trained_parameters()) {
    add(parameter.tensor);
  }
  const sdk::Tensors parameters = model.parameters();
  for (const auto& [name, tensor] : model.saved_state()) {
    if (parameters.find(name) == nullptr && model.frozen_buffers().find(name) == nullptr &&
        tensor.scalar_type() == at::kFloat && tensor.is_non_overlapping_and_dense() &&
        tensor.device() == weights_.front().device()) {
      add(tensor);
    }
  }
  reset();
}

std::vector<kernels::TensorUpdate> WeightAverage::updates() const {
  std::vector<kernels::TensorUpdate> updates;
  for (size_t index = first_kept_; index < weights_.size(); ++index) {
    updates.push_back({weights_[index].data_ptr<float>(), nullptr,
                       averages_[index].data_ptr<float>(), weights_[index].numel()});
  }
  return updates;
}

void WeightAverage::reset() {
  at::_foreach_copy_(averages_, weights_);
  *stands_in_.data_ptr<bool>() = false;
}

void WeightAverage::stand_in(bool is_wanted) {
  if (std::exchange(*stands_in_.data_ptr<bool>(), is_wanted) != is_wanted) {
    const std::vector<at::Tensor> copies = at::_foreach_mul(weights_, 1);  // in one kernel
    at::_foreach_copy_(weights_, averages_);
    at::_foreach_copy_(averages_, copies);
  }
}

void WeightAverage::add_to(Snapshot& snapshot) const {
  for (size_t index = first_kept_; index < averages_.size(); ++index) {
    snapshot.live.add(c10::str("average.", index), averages_[index]);
  }
  snapshot.live.add("average.stands_in", stands_in_);
}

}  // namespace packrun::worker
