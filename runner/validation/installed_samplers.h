#pragma once

#include "runner/manifest/manifest.h"

namespace packrun {

/// Adds an error for each sampler of `sweep.search` whose Python packages are missing.
void check_samplers(Manifest& manifest);

}  // namespace packrun
