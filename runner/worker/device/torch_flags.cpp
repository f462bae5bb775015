#include "runner/worker/device/torch_flags.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/AutogradState.h>

namespace packrun::worker {

void prepare_thread() {
  at::get_num_threads();  // fixes this thread's count at 1
  // Backward passes then run on the calling thread and its stream, where they can be captured.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  // A cached cast would outlive the weights' update.
  at::autocast::set_autocast_cache_enabled(false);
}

void apply(const Arithmetic& arithmetic) {
  // These cost no more to set than to read.
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(arithmetic.precision == Precision::tf32);
  context.setDeterministicAlgorithms(arithmetic.deterministic, /*warn_only=*/false);
  context.setDeterministicCuDNN(arithmetic.deterministic);
  context.setBenchmarkCuDNN(false);                        // timing would choose the kernels
  context.setDeterministicFillUninitializedMemory(false);  // it costs a kernel for each tensor
  if (at::get_num_threads() != arithmetic.threads) {
    at::set_num_threads(arithmetic.threads);
  }
}

}  // namespace packrun::worker
