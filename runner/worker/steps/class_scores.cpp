#include "runner/worker/steps/class_scores.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>
#include <vector>

namespace packrun::worker {
namespace {

// Sorting takes several times the room of what is sorted.
constexpr int64_t kSortedNumbers = int64_t{1} << 21;

at::Tensor in_order(const at::Tensor& values) {
  return std::get<0>(values.sort());
}

}  // namespace

at::Tensor macro_f1(const at::Tensor& labels, const at::Tensor& guesses, int64_t classes) {
  // By sorting, since bincount waits for the device.
  const at::Tensor wrong = labels.ne(guesses);
  const at::Tensor sorted =
      in_order(at::cat({guesses, labels, labels.masked_fill(wrong, -1)}).view({3, labels.size(0)}));
  const at::Tensor edges = at::arange(classes + 1, labels.options()).repeat({3, 1});
  const at::Tensor counts = at::searchsorted(sorted, edges).diff().to(at::kDouble);
  const at::Tensor mentions = counts[0].add(counts[1]);
  const at::Tensor beyond = sorted[0].clamp_min(classes - 1);
  const at::Tensor classes_beyond = beyond.diff().ne(0).sum().add(beyond[0].ge(classes));
  return counts[2]
      .mul(2)
      .div(mentions.clamp_min(1))
      .sum()
      .div(mentions.gt(0).sum().add(classes_beyond));
}

at::Tensor macro_f1_of_tags(const at::Tensor& tags, const at::Tensor& guesses) {
  return tags.mul(guesses).sum(0).mul(2).div(tags.add(guesses).sum(0).clamp_min(1)).mean();
}

at::Tensor macro_auroc(const at::Tensor& truth, const at::Tensor& scores) {
  const int64_t rows = scores.size(0);
  const int64_t step = std::max<int64_t>(1, kSortedNumbers / rows);
  std::vector<at::Tensor> areas;
  for (int64_t first = 0; first < scores.size(1); first += step) {
    const int64_t end = std::min(scores.size(1), first + step);
    const at::Tensor curves = scores.slice(1, first, end).t().contiguous();
    const at::Tensor is_positive =
        truth.dim() == 1 ? truth.eq(at::arange(first, end, truth.options()).unsqueeze(1))
                         : truth.slice(1, first, end).t().ne(0);
    const at::Tensor sorted = in_order(curves);
    // The Mann-Whitney statistic, doubled to stay whole. Tied scores share their mean rank.
    const at::Tensor doubled_ranks =
        at::searchsorted(sorted, curves).add_(at::searchsorted(sorted, curves, false, true));
    const at::Tensor positives = is_positive.sum(1);
    const at::Tensor wins = doubled_ranks.mul_(is_positive).sum(1).sub(positives.square());
    areas.push_back(wins.to(at::kDouble).div(positives.mul(positives.neg().add(rows)).mul(2)));
  }
  return at::cat(areas).nanmean();
}

at::Tensor count_in_top(const at::Tensor& labels, const at::Tensor& logits, int64_t k) {
  const at::Tensor label = labels.unsqueeze(1);
  const at::Tensor own = logits.gather(1, label);
  // Among equals, the higher class comes first.
  const at::Tensor is_higher = at::arange(logits.size(1), labels.options()).gt(label);
  const at::Tensor is_ahead = logits.ge(own).where(is_higher, logits.gt(own));
  return is_ahead.sum(1).lt(k).sum(at::kDouble);
}

}  // namespace packrun::worker
