#include <fmt/format.h>

#include "runner/support/text/printable.h"
#include "runner/support/text/table.h"
#include "runner/support/text/units.h"
#include "runner/views/explain/explanation.h"

namespace packrun::views {
namespace {

std::string tally_table(const char* heading, const std::vector<Tally>& tallies) {
  std::vector<Row> rows{{heading, "Waiting", "Running", "Finished", "Failed", "Packed",
                         "Most at once", "Predicted", "Measured"}};
  for (const Tally& tally : tallies) {
    std::map<JobState, size_t> jobs = tally.jobs;
    rows.push_back(
        {tally.name, std::to_string(jobs[JobState::pending]),
         std::to_string(jobs[JobState::running]),
         std::to_string(jobs[JobState::done] + jobs[JobState::diverged] + jobs[JobState::stopped]),
         std::to_string(jobs[JobState::failed] + jobs[JobState::skipped]),
         std::to_string(tally.packed),
         tally.most_at_once > 0 ? std::to_string(tally.most_at_once) : "-",
         gain_text(tally.predicted_gain), gain_text(tally.measured_gain)});
  }
  return tallies.empty() ? "" : '\n' + table_text("<>>>>>>>>", rows);
}

}  // namespace

std::string summary_text(const RunSummary& summary) {
  std::string waits;
  for (const Tally& entry : summary.entries) {
    if (!entry.last_wait.empty()) {
      waits +=
          paragraph("  ", fmt::format("`{}` last waited because {}.", entry.name, entry.last_wait));
    }
  }
  return printable(fmt::format("{}, under the policy `{}`", summary.name, summary.policy)) + '\n' +
         tally_table("Entry", summary.entries) + tally_table("Device", summary.devices) +
         (waits.empty() ? "" : '\n' + waits);
}

std::string explanation_text(const JobExplanation& explanation, const record::Record& record) {
  const Job& job = explanation.job->job;
  std::vector<Row> rows{{"Time", "Job", "Device", "Action", "Predicted", "Measured", "Reason"}};
  for (const record::Decided* row : explanation.decisions) {
    const Decision& decision = row->decision;
    rows.push_back({fmt::format("{:.2f} s", row->time - record.launches().front().time),
                    decision.job == job.id ? "this" : decision.job.substr(0, 8), decision.device,
                    decision.action, gain_text(decision.predicted_gain),
                    gain_text(decision.measured_gain), decision.reason});
  }
  return printable(fmt::format("{} {}: {}", job.name, job.id, name_of(explanation.job->state()))) +
         '\n' + paragraph("  ", explanation.why) +
         (rows.size() > 1 ? '\n' + table_text("><<<>><", rows) : "");
}

}  // namespace packrun::views
