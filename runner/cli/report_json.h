// What `profile --json` and `explain --json` print. docs/profiling.md lists the keys.
#pragma once

#include <vector>

#include "runner/views/explain/explanation.h"
#include "runner/views/profile/profile_report.h"

namespace packrun::cli {

void print_as_json(const reports::ProfileReport& report);
void print_as_json(const reports::RunSummary& summary);
void print_as_json(const std::vector<reports::JobExplanation>& explanations);

}  // namespace packrun::cli
