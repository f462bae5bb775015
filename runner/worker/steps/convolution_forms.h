// cuDNN picks a kernel by a rule of thumb, since timing them would change bits between runs. Where
// that rule is known to pick badly, a convolution is restated in a form for which it does not.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace packrun::worker {

/// In two dimensions.
struct Convolution {
  at::Tensor images;
  at::Tensor filters;
  std::optional<at::Tensor> bias;
  // Each has one number, or one for each axis.
  std::vector<c10::SymInt> stride;
  std::vector<c10::SymInt> padding;
  std::vector<c10::SymInt> dilation;
  c10::SymInt groups;

  /// As LibTorch would.
  at::Tensor run() const;
};

/// Of channels-last images. It sums the same products, and any others are of zeros.
at::Tensor run_in_quicker_form(Convolution given);

}  // namespace packrun::worker
