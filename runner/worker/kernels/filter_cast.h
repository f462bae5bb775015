// Changes the type and the layout of many convolutions' filters in one kernel.
#pragma once

namespace packrun::kernels {

/// Between contiguous float32 and channels-last bfloat16.
struct FilterCast {
  static constexpr int kMostTensors = 32;
  static constexpr int kLargestWindow = 4096;

  struct Tensor {
    const void* source = nullptr;
    void* target = nullptr;
    int windows = 0;  ///< one for each pair of an output and an input channel
    int inputs = 0;
    int window = 0;     ///< the numbers in each
    int end_block = 0;  ///< set by the launch
  };

  bool rounds = true;  ///< or else it goes the other way
  int tensor_count = 0;
  Tensor tensors[kMostTensors];  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

/// Defined only in a CUDA build. `stream` is a cudaStream_t.
void launch(FilterCast cast, void* stream);

}  // namespace packrun::kernels
