// What people want to see of a table of jobs.
#pragma once

#include <string>
#include <vector>

#include "runner/results/print/output.h"
#include "runner/support/text/error_groups.h"

namespace packrun::results {

/// The settings that take several values, and those that only some jobs have (such as `momentum`)
/// where nothing else tells the jobs apart.
std::vector<std::string> varying_settings(const Table& jobs);

/// The jobs that have an error, by its cause. Members are rows.
std::vector<Cause> error_causes(const Table& jobs);

/// The jobs' names, states, settings that vary and metrics, and the columns in `also`, which are
/// never expendable. Each cause of errors is a note.
DisplayTable overview(const Table& jobs, const std::vector<std::string>& also = {});

/// The metrics in the order in which a narrow terminal does without them. The most telling is not
/// among them.
std::vector<std::string> expendable_metrics(const Table& jobs);

}  // namespace packrun::results
