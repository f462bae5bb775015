#pragma once

#include <exception>
#include <string>

namespace packrun::worker {

bool is_out_of_memory(const std::exception& error);

bool lacks_deterministic_kernel(const std::exception& error);

/// An exception's message, without LibTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace packrun::worker
