#pragma once

#include <string>

#include "runner/job/settings.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

/// The hash of a JSON object of the settings that differ from their defaults and can change a
/// result. Finished runs are found by it, so it never changes. `settings` lie over the schema's
/// defaults.
std::string job_id(const Settings& settings, const ApplicableKeys& schema);

}  // namespace packrun::manifest
