#include <algorithm>

#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/vectorised.h"

namespace packrun::kernels {
namespace {

PACKRUN_VECTORISED void gather_rows(const Gather& gather) {
  for (int batch = 0; batch < gather.batches; ++batch) {
    for (int row = 0; row < gather.rows; ++row) {
      gather_row(gather, source_of(gather, batch, row), batch, row, 0, 1);
    }
  }
}

PACKRUN_VECTORISED void mix_rows(const Gather& gather) {
  for (int batch = 0; batch < gather.batches; ++batch) {
    const float own_share = gather.own_shares[batch] = own_share_of(gather, batch);
    for (int row = 0; row < gather.rows; ++row) {
      mix_row(gather, mixed_source_of(gather, batch, row), own_share, batch, row, 0, 1);
    }
  }
}

/// Adds to the sums of the labels, and returns what the batch's loss is divided by.
float weigh_labels(const CrossEntropy& loss) {
  double weight = 0;
  for (int64_t row = 0; row < loss.rows; ++row) {
    weight += loss.rule.weight_of(loss.labels[row]);
    loss.label_sums[1] += loss.labels[row] == loss.rule.ignored ? 0 : 1;
  }
  loss.label_sums[0] += weight;
  return weight > 0 ? static_cast<float>(weight) : 1;
}

PACKRUN_VECTORISED void update_tensors(const Update& update) {
  for (int index = 0; index < update.tensor_count; ++index) {
    const TensorUpdate& tensor = update.tensors[index];
    update_range(update, batch_scalars(update, tensor), tensor, {0, tensor.elements, 1});
  }
}

}  // namespace

void CpuKernels::run(const Gather& gather) const {
  gather.mixup_alpha > 0 ? mix_rows(gather) : gather_rows(gather);
}

void CpuKernels::run(const Deposit& deposit) const {
  deposit.copy(0, 1);
}

void CpuKernels::run(const Update& update) const {
  update_tensors(update);
}

void CpuKernels::run(const CrossEntropy& loss) const {
  const float divisor =
      loss.label_sums != nullptr ? weigh_labels(loss) : static_cast<float>(loss.rows);
  double loss_sum = 0;
  double right_answers = 0;
  for (int64_t row = 0; row < loss.rows; ++row) {
    const float* logits = loss.logits + row * loss.classes;
    float* gradient = loss.gradient != nullptr ? loss.gradient + row * loss.classes : nullptr;
    const float* largest = std::max_element(logits, logits + loss.classes);
    const RowTarget target = loss.target_of(row);
    double total = 0;
    for (int i = 0; i < loss.classes; ++i) {
      const float odds = std::exp(logits[i] - *largest);
      total += odds;
      if (gradient != nullptr) {
        gradient[i] = odds;
      }
    }
    const double log_total = std::log(total);
    loss_sum += target.loss_at_labels(logits, *largest, log_total);
    for (int i = 0; target.is_smoothed() && i < loss.classes; ++i) {
      loss_sum += target.spread_at(i) * (log_total - (logits[i] - *largest));
    }
    right_answers += target.credit(largest - logits);
    for (int i = 0; gradient != nullptr && i < loss.classes; ++i) {
      gradient[i] = target.gradient(i, gradient[i] / static_cast<float>(total)) / divisor;
    }
  }
  loss.sums[0] += loss_sum * loss.row_weight;
  loss.sums[1] += right_answers * loss.row_weight;
}

}  // namespace packrun::kernels
