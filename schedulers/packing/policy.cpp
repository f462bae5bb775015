#include "schedulers/packing/policy.h"

#include <charconv>

namespace packrun {
namespace {

// A process has at most 32 hardware queues to a GPU, and further streams wait in line on them.
constexpr int kPackedLanes = 32;

}  // namespace

std::optional<Policy> parse_policy(std::string_view text) {
  if (text == "pack") {
    return Policy{kPackedLanes, true};
  }
  if (text == "exclusive") {
    return Policy{1, false};
  }
  constexpr std::string_view kFixed = "fixed:";
  if (!text.starts_with(kFixed)) {
    return std::nullopt;
  }
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data() + kFixed.size(), end, count).ptr != end || count < 1 ||
      count > Policy::kMostLanes) {
    return std::nullopt;
  }
  return Policy{count, false};
}

}  // namespace packrun
