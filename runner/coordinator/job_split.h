// Dividing a manifest's jobs among the shares of a run.
#pragma once

#include <cstddef>
#include <vector>

#include "runner/coordinator/workload.h"
#include "runner/manifest/manifest.h"
#include "runner/record/record.h"

namespace packrun {

/// For each job, the first of those that must be in one share with it, since they depend on or
/// compete with each other.
std::vector<size_t> inseparable_jobs(const Manifest& manifest);

/// The share of each job, from 0 to `count` - 1, so that they have like predicted times. Those that
/// have ended are balanced among themselves, in case they run again. The record must know the jobs.
std::vector<int> split_jobs(const CheckedManifest& checked, const Workload& workload,
                            const record::Record& record, int count);

}  // namespace packrun
