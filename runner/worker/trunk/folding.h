#pragma once

#include "runner/worker/trunk/recording.h"

namespace packrun::worker {

/// A recording that does less for each batch, and gives its features within rounding. What depends
/// on frozen tensors alone, such as a cast of weights, is computed here once. A batch norm is
/// folded into the convolution before it, which also adds a residual and applies ReLU if those
/// follow.
class FoldedRecording {
 public:
  /// `frozen` must have the values of all the jobs that this is to serve.
  FoldedRecording(Recording recording, const Recording::Sources& frozen);

  /// As that of Recording.
  std::vector<at::Tensor> compute_features(const Recording::Sources& sources) const;
  int64_t held_bytes() const;
  int folded_norms() const { return folded_norms_; }

 private:
  Recording::Sources with_constants(const Recording::Sources& sources) const;
  void drop_unneeded_calls();
  void compute_constants(const Recording::Sources& frozen);
  void fold(Recording::Call& convolution, const Recording::Sources& frozen);
  Recording::Call* sole_user(const Recording::Call& call);
  Operand add_constant(const at::Tensor& tensor);
  Operand zeros_like(const TensorLayout& layout, at::Device device);

  Recording recording_;
  std::map<size_t, c10::Storage> constants_;  ///< by value
  std::optional<size_t> zeros_;               ///< one value, as large as any that is asked for
  int folded_norms_ = 0;
};

}  // namespace packrun::worker
