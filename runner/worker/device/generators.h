// LibTorch's random generators, whose states are kept as bytes.
#pragma once

#include <cstdint>
#include <string>

namespace at {
struct Generator;
}  // namespace at

namespace packrun::worker {

void seed_cpu_generator(uint64_t seed);

/// Changes whenever something draws from LibTorch's default CPU generator.
std::string cpu_generator_state();
void set_cpu_generator_state(const std::string& state);

std::string state_of(at::Generator generator);
void set_state_of(at::Generator generator, std::string state);

}  // namespace packrun::worker
