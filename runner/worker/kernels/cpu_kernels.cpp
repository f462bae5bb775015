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

PACKRUN_VECTORISED void update_tensors(const Update& update) {
  for (int index = 0; index < update.tensor_count; ++index) {
    const TensorUpdate& tensor = update.tensors[index];
    update_range(update.rule, step_scalars(update, tensor), tensor, 0, tensor.elements, 1);
  }
}

}  // namespace

void CpuKernels::run(const Gather& gather) const {
  gather_rows(gather);
}

void CpuKernels::run(const Deposit& deposit) const {
  deposit.copy(0, 1);
}

void CpuKernels::run(const Update& update) const {
  update_tensors(update);
}

void CpuKernels::run(const CrossEntropy& loss) const {
  double loss_sum = 0;
  double right_answers = 0;
  for (int64_t row = 0; row < loss.rows; ++row) {
    const float* logits = loss.logits + row * loss.classes;
    float* gradient = loss.gradient != nullptr ? loss.gradient + row * loss.classes : nullptr;
    const float* largest = std::max_element(logits, logits + loss.classes);
    const int64_t label = loss.labels[row];
    double total = 0;
    for (int i = 0; i < loss.classes; ++i) {
      const float odds = std::exp(logits[i] - *largest);
      total += odds;
      if (gradient != nullptr) {
        gradient[i] = odds;
      }
    }
    loss_sum += std::log(total) - (logits[label] - *largest);
    right_answers += largest - logits == label ? 1 : 0;
    for (int i = 0; gradient != nullptr && i < loss.classes; ++i) {
      gradient[i] = (gradient[i] / static_cast<float>(total) - (i == label ? 1.0F : 0.0F)) /
                    static_cast<float>(loss.rows);
    }
  }
  loss.sums[0] += loss_sum * loss.row_weight;
  loss.sums[1] += right_answers * loss.row_weight;
}

}  // namespace packrun::kernels
