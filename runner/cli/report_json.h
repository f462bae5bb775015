// What `profile --json` and `explain --json` print. docs/profiling.md lists the keys.
#pragma once

#include <vector>

#include "runner/views/explain/explanation.h"
#include "runner/views/profile/profile_report.h"

namespace packrun::cli {

void print_as_json(const views::ProfileReport& report);
void print_as_json(const views::RunSummary& summary);
void print_as_json(const std::vector<views::JobExplanation>& explanations);

}  // namespace packrun::cli
