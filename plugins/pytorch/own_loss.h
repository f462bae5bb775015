#pragma once

#include <packrun/tensors.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <string>
#include <utility>

namespace packrun::pytorch {

/// The loss that a model returns among its outputs, and the terms beside it.
class OwnLoss {
 public:
  /// `name` is the output's, or empty for a model that returns no loss.
  explicit OwnLoss(std::string name = "") : name_(std::move(name)) {}

  bool exists() const { return !name_.empty(); }

  at::Tensor of(const sdk::Tensors& outputs) {
    const at::Tensor* loss = outputs.find(name_);
    if (loss == nullptr || !loss->is_floating_point()) {
      throw std::runtime_error("in one of its modes the model returns no real numbers as '" +
                               name_ + "'; return the loss in both, or name the job's `loss`");
    }
    for (const auto& [name, tensor] : outputs) {
      if (name != name_ && tensor.dim() == 0 && std::ranges::all_of(name, fits_metric_name)) {
        terms_.add(name, tensor.detach());
      }
    }
    return loss->dim() == 0 ? *loss : loss->mean();
  }

  /// The other single numbers beside the last loss. A job with another loss has none.
  sdk::Tensors take_terms() { return std::exchange(terms_, {}); }

 private:
  static bool fits_metric_name(unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  }

  std::string name_;
  sdk::Tensors terms_;
};

}  // namespace packrun::pytorch
