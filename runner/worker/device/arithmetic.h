// LibTorch's process-wide switches, which belong to whichever job is being driven.
#pragma once

#include <c10/core/DeviceType.h>

#include <cstdint>
#include <exception>
#include <string>

#include "runner/worker/plan/job_plan.h"

namespace at {
struct Generator;
}  // namespace at

namespace packrun::worker {

/// Call once on each thread before it uses LibTorch, and before any job sets `threads`.
void prepare_thread();

/// Only the driving thread calls this.
void apply(const Arithmetic& arithmetic);

void seed_cpu_generator(uint64_t seed);

/// Changes whenever something draws from LibTorch's default CPU generator.
std::string cpu_generator_state();
void set_cpu_generator_state(const std::string& state);

std::string state_of(at::Generator generator);
void set_state_of(at::Generator generator, std::string state);

/// Mixed precision for a forward pass, if the job asks for it.
class AutocastScope {
 public:
  AutocastScope(Precision precision, c10::DeviceType device);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  c10::DeviceType device_;
};

bool is_out_of_memory(const std::exception& error);

/// An exception's message, without LibTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace packrun::worker
