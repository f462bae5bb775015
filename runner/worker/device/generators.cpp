#include "runner/worker/device/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/from_blob.h>

namespace packrun::worker {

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

}  // namespace packrun::worker
