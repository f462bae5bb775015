// Metrics that need every answer of a split at once, defined as scikit-learn defines them. All
// tensors are float64. On a GPU these only queue work.
#pragma once

#include <ATen/core/Tensor.h>

namespace packrun::worker {

/// The mean F1 of the classes that occur among `labels` or `guesses`, which are vectors. A guess
/// may be of a class beyond `classes`.
at::Tensor macro_f1(const at::Tensor& labels, const at::Tensor& guesses, int64_t classes);

/// The mean F1 of the columns. Both hold 0 or 1.
at::Tensor macro_f1_of_tags(const at::Tensor& tags, const at::Tensor& guesses);

/// The mean area under the ROC curves of those columns of `scores` that have both positive and
/// negative rows. `truth` is a vector of labels, or holds 0 or 1 for each score.
at::Tensor macro_auroc(const at::Tensor& truth, const at::Tensor& scores);

/// How many rows of `logits` have their int64 label among their `k` largest.
at::Tensor count_in_top(const at::Tensor& labels, const at::Tensor& logits, int64_t k);

}  // namespace packrun::worker
