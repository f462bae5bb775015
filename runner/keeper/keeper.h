// A keeper is a child of a rank that runs commands, one at a time, or an MPS server. It ends all
// that they have started when its channel closes, as that does however the rank ends.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace packrun::keeper {

/// As packrun's first argument, it makes the process a keeper.
inline constexpr std::string_view kArgument = "--keeper";

inline constexpr const char* kMpsControl = "nvidia-cuda-mps-control";

/// `arguments` are "commands" and the run directory, or "mps" and a folder to make for its pipes.
/// Returns the exit status.
int serve(const std::vector<std::string>& arguments);

}  // namespace packrun::keeper
