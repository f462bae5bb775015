#pragma once

#include <chrono>
#include <functional>

namespace packrun::results {

/// Runs `action` in a forked copy of this process. False if it crashes there, or takes more than
/// `limit` of processor time; true if it returns or throws.
bool survives(const std::function<void()>& action, std::chrono::seconds limit);

}  // namespace packrun::results
