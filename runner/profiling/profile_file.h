// One file of the profile cache: a checksum, a space and a line of JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "schedulers/cost/profile.h"

namespace packrun {

struct StoredProfile {
  std::string software;
  std::string kind;
  std::optional<GpuSpec> gpu;  ///< nothing for a CPU
  Profile profile;
};

/// Whether a real device could have given these figures.
bool is_plausible(const StoredProfile& stored);

std::string encode_profile(const StoredProfile& stored);

/// Nothing if the bytes are damaged, of another version, or not plausible.
std::optional<StoredProfile> decode_profile(std::string_view bytes);

}  // namespace packrun
