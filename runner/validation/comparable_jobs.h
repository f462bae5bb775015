// Only like jobs compete, for `from.best`, in a search and under ASHA.
#pragma once

#include "runner/job/comparability.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// The basis of the metric by which ASHA judges the job.
MetricBasis asha_basis(const Job& job, const Inspection& inspection);

/// Adds an error for each selection or search whose jobs are unlike.
void check_selections(CheckedManifest& checked);
/// Adds a warning for each entry in which ASHA finds no two jobs to compare.
void check_cohorts(CheckedManifest& checked);

}  // namespace packrun
