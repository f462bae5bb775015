// Only like jobs compete, for `from.best` and under ASHA.
#pragma once

#include <string_view>

#include "runner/job/comparability.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// With the loss and the target that the job turned out to have, where it names none.
Yardstick inspected_yardstick(const Job& job, const Inspection& inspection,
                              std::string_view metric);

/// That of the metric by which ASHA judges the job.
Yardstick asha_yardstick(const Job& job, const Inspection& inspection);

/// Adds an error for each selection whose candidates are unlike, and a warning for each entry in
/// which ASHA finds no two jobs to compare.
void check_rivals(CheckedManifest& checked);

}  // namespace packrun
