// What can be checked before a run, on a login node that many people share.
#pragma once

#include <chrono>
#include <string>

#include "runner/manifest/manifest.h"

namespace packrun {

/// For all the trials of a submission.
inline constexpr std::chrono::seconds kLightCheckTime{10};

/// Why a worker is not to try the jobs on their data now. Empty if it is.
std::string why_not_to_try(const Manifest& manifest, Purpose purpose);

}  // namespace packrun
