#pragma once

#include <packrun/basic_model.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace packrun::pytorch {

/// A model that may return its own loss among its outputs, and terms beside it.
class ModelWithOwnLoss : public sdk::BasicModel {
 public:
  at::Tensor loss(const sdk::Tensors& outputs, const sdk::Tensors& /*batch*/) override {
    const at::Tensor* own = outputs.find(name_);
    if (own == nullptr || !own->is_floating_point()) {
      throw std::runtime_error("in one of its modes the model returns no real numbers as '" +
                               name_ + "'; return the loss in both, or name the job's `loss`");
    }
    for (const auto& [name, tensor] : outputs) {
      if (name != name_ && tensor.dim() == 0 && std::ranges::all_of(name, fits_metric_name)) {
        terms_.add(name, tensor.detach());
      }
    }
    return own->dim() == 0 ? *own : own->mean();
  }

  /// The other single numbers beside the last loss. A job with another loss has none.
  sdk::Tensors metrics(const sdk::Tensors& /*outputs*/, const sdk::Tensors& /*batch*/) override {
    return std::exchange(terms_, {});
  }

 protected:
  /// The output's name, or empty for a model that returns no loss.
  void set_own_loss(std::string_view name) { name_ = name; }
  bool has_own_loss() const { return !name_.empty(); }

 private:
  static bool fits_metric_name(unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  }

  std::string name_;
  sdk::Tensors terms_;
};

}  // namespace packrun::pytorch
