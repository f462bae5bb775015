#include "runner/worker/device/arithmetic.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AutogradState.h>

#include <optional>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {

void prepare_thread() {
  at::get_num_threads();  // fixes this thread's count at 1
  // Backward passes then run on the calling thread and its stream, where they can be captured.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  // A cached cast would outlive the weights' update.
  at::autocast::set_autocast_cache_enabled(false);
}

void apply(const Arithmetic& arithmetic) {
  static std::optional<Arithmetic> applied;
  if (applied == arithmetic) {
    return;
  }
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(arithmetic.precision == Precision::tf32);
  context.setDeterministicAlgorithms(arithmetic.deterministic, /*warn_only=*/false);
  context.setDeterministicCuDNN(arithmetic.deterministic);
  context.setDeterministicFillUninitializedMemory(false);  // it costs a kernel for each tensor
  if (!applied || applied->threads != arithmetic.threads) {
    at::set_num_threads(arithmetic.threads);
  }
  applied = arithmetic;
}

void seed_cpu_generator(uint64_t seed) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

std::string cpu_generator_state() {
  return state_of(at::detail::getDefaultCPUGenerator());
}

void set_cpu_generator_state(const std::string& state) {
  set_state_of(at::detail::getDefaultCPUGenerator(), state);
}

std::string state_of(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  return {static_cast<const char*>(state.const_data_ptr()), state.nbytes()};
}

void set_state_of(at::Generator generator, std::string state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(at::from_blob(state.data(), {std::ssize(state)}, at::kByte));
}

AutocastScope::AutocastScope(Precision precision, c10::DeviceType device) : device_(device) {
  if (precision == Precision::bf16) {
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_enabled(device, true);
  }
}

AutocastScope::~AutocastScope() {
  at::autocast::set_autocast_enabled(device_, false);
}

bool is_out_of_memory(const std::exception& error) {
  // By its text, because a plugin's exception loses its type at the C boundary.
  const std::string message = message_of(error);
  return message.find("out of memory") != std::string::npos ||
         message.find("_ALLOC_FAILED") != std::string::npos ||
         message.find("can't allocate memory") != std::string::npos ||
         message.find("std::bad_alloc") != std::string::npos;
}

std::string message_of(const std::exception& error) {
  if (const auto* torch_error = dynamic_cast<const c10::Error*>(&error)) {
    return torch_error->what_without_backtrace();
  }
  const auto* setting = dynamic_cast<const SettingError*>(&error);
  return setting != nullptr && !setting->suggestion().empty()
             ? c10::str(error.what(), "; ", setting->suggestion())
             : error.what();
}

}  // namespace packrun::worker
