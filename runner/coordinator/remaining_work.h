#pragma once

#include "runner/coordinator/workload.h"
#include "runner/record/run_store.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// Moves the backlog's jobs from the manifest to the workload, whose pipeline and halving take up
/// where earlier launches left off. With `rerun`, ASHA decides everything anew.
void add_remaining_work(CheckedManifest& checked, const Backlog& backlog,
                        const record::Record& record, bool rerun, Workload& workload);

}  // namespace packrun
