// The parts of a step that packrun computes itself. A packed GPU is limited by how many kernels it
// can start, and each of these does the work of several of LibTorch's.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/gather.h"
#include "runner/worker/kernels/label_rule.h"
#include "runner/worker/kernels/update_rule.h"

namespace packrun::fused_mlp {
struct Training;
}

namespace packrun::layers {
struct Pass;
}

namespace packrun::kernels {

/// Softmax cross entropy with its gradient, and the running sums of loss and accuracy.
struct CrossEntropy {
  static constexpr int kMostBlocks = 1024;

  const float* logits = nullptr;  ///< rows x classes
  const int64_t* labels = nullptr;
  int64_t rows = 0;
  int classes = 0;
  float* gradient = nullptr;  ///< of the mean loss; null if it is not wanted
  double row_weight = 1;      ///< what a row counts for in the sums
  double* sums = nullptr;     ///< loss, then right answers
  double* scratch = nullptr;  ///< 4 * kMostBlocks numbers, for a GPU
  LabelRule rule = {};
  /// The running sums of the labels' weights, and of the labels that are not ignored. Null if every
  /// label weighs 1.
  double* label_sums = nullptr;
  const float* own_share = nullptr;  ///< on the device; null without mixup
  int64_t sample_rows = 1;
  bool may_stack = false;  ///< its kernel is then one that can serve several jobs

  PACKRUN_PORTABLE RowTarget target_of(int64_t row) const {
    if (own_share == nullptr) {
      return {rule, classes, labels[row], rule.ignored, 1};
    }
    const int64_t partner = rows - sample_rows - row + 2 * (row % sample_rows);
    return {rule, classes, labels[row], labels[partner], *own_share};
  }
};

/// Copies a batch's numbers to their place among those of its whole split, which is read in order.
struct Deposit {
  const double* numbers = nullptr;
  int64_t count = 0;
  double* whole = nullptr;
  int64_t sample_size = 0;
  SampleOrder order;
  const int64_t* position = nullptr;
  int offset = 0;  ///< batches after `*position`

  PACKRUN_PORTABLE void copy(int64_t first, int64_t stride) const {
    const int64_t batch = (*position + offset) % order.batches_per_pass();
    const int64_t start = batch * order.batch_size * sample_size;
    // The capture check repeats a full batch wherever it is, which may overhang the end.
    for (int64_t at = first; at < count && start + at < order.samples * sample_size; at += stride) {
      whole[start + at] = numbers[at];
    }
  }
};

/// Each gives the same bits every time. On a GPU they only queue work, so they can be captured.
class Kernels {
 public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  virtual void run(const Gather& gather) const = 0;
  virtual void run(const CrossEntropy& loss) const = 0;
  virtual void run(const Deposit& deposit) const = 0;
  virtual void run(const Update& update) const = 0;
  virtual void run(const fused_mlp::Training& training) const = 0;
  virtual void run(const layers::Pass& pass) const = 0;
};

class CpuKernels final : public Kernels {
 public:
  void run(const Gather& gather) const override;
  void run(const CrossEntropy& loss) const override;
  void run(const Deposit& deposit) const override;
  void run(const Update& update) const override;
  void run(const fused_mlp::Training& training) const override;
  void run(const layers::Pass& pass) const override;
};

/// Defined only in a CUDA build.
class CudaKernels final : public Kernels {
 public:
  /// `stream` is a cudaStream_t.
  explicit CudaKernels(void* stream) : stream_(stream) {}

  void run(const Gather& gather) const override;
  void run(const CrossEntropy& loss) const override;
  void run(const Deposit& deposit) const override;
  void run(const Update& update) const override;
  void run(const fused_mlp::Training& training) const override;
  void run(const layers::Pass& pass) const override;

 private:
  void* stream_;
};

}  // namespace packrun::kernels
