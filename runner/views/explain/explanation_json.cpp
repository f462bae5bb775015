#include "runner/views/explain/explanation.h"

namespace packrun::views {
namespace {

Json tally_json(const Tally& tally) {
  Json states = Json::object();
  for (const auto& [state, count] : tally.jobs) {
    states[name_of(state)] = count;
  }
  return {{"name", tally.name},
          {"jobs", states},
          {"packed", tally.packed},
          {"most_at_once", tally.most_at_once},
          {"predicted_gain", tally.predicted_gain},
          {"measured_gain", tally.measured_gain},
          {"last_wait", tally.last_wait}};
}

Json decision_json(const record::Decided* row) {
  const Decision& decision = row->decision;
  return {{"time", row->time},
          {"job", decision.job},
          {"device", decision.device},
          {"action", decision.action},
          {"predicted_gain", decision.predicted_gain},
          {"measured_gain", decision.measured_gain},
          {"reason", decision.reason}};
}

}  // namespace

Json explanation_json(const JobExplanation& explanation) {
  return {{"id", explanation.job->job.id},
          {"name", explanation.job->job.name},
          {"state", name_of(explanation.job->state())},
          {"why", explanation.why},
          {"decisions", list_of(explanation.decisions, decision_json)}};
}

Json summary_json(const RunSummary& summary) {
  return {{"name", summary.name},
          {"policy", summary.policy},
          {"entries", list_of(summary.entries, tally_json)},
          {"devices", list_of(summary.devices, tally_json)}};
}

}  // namespace packrun::views
