#pragma once

#include <cstdint>

namespace packrun::worker {

/// What a step is made of, as far as that decides how it is best run.
struct StepContents {
  int64_t activations_per_sample = 0;  ///< numbers that the forward pass writes
  int64_t trained_per_sample = 0;      ///< those of them that get a gradient
  int64_t images_per_sample = 0;       ///< those of them in tensors of four axes or more
  int64_t operators = 0;               ///< that write them
  int64_t convolved_channels = 0;      ///< the most that a convolution writes
  bool draws_for_pixels = false;       ///< as dropout does, in an order that depends on the layout
  bool differentiates_twice = false;
};

/// While it lives, it describes this thread's step in `contents`. Make it in the step's grad mode.
class OperatorCensus {
 public:
  OperatorCensus(StepContents& contents, int64_t samples);
  OperatorCensus(const OperatorCensus&) = delete;
  OperatorCensus& operator=(const OperatorCensus&) = delete;
  ~OperatorCensus();

 private:
  StepContents* contents_;
  int64_t samples_;
  int64_t activations_ = 0;
  int64_t trained_ = 0;
  int64_t images_ = 0;
  bool trains_;
  int depth_ = 0;
  uint64_t handle_;
};

}  // namespace packrun::worker
