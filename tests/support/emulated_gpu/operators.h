// LibTorch on the emulated GPU. Its tensors are on `cpu:0`, and the host's on plain `cpu`: LibTorch
// copies between the two as between any devices, and still picks the CPU's kernels.
//
// Each operator is caught below autograd, where a GPU's kernel would be launched. It is queued with
// the addresses and host values that it has at that moment, and its results hold NaN until it runs.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>

namespace packrun::emulated {

inline const c10::Device kDevice(c10::kCPU, 0);

/// From now on, this thread's operators on the device go to Stream::current().
void catch_operators();

/// The most device memory that `work` holds at once, beyond what was in use before.
int64_t peak_bytes_during(const std::function<void()>& work);

}  // namespace packrun::emulated
