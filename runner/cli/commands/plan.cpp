#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/earlier_run.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/simulator/plan.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {
namespace {

struct PlanOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  std::optional<int64_t> devices;
  std::optional<std::string> policy;
  Output output;
  bool json = false;
};

// For the error of the prediction, and for a slow start on a cold node.
constexpr double kLimitFactor = 1.25;
constexpr double kLimitExtraSeconds = 60;

/// As `sbatch --time` takes it.
std::string time_limit(double seconds) {
  const auto minutes =
      static_cast<int64_t>(std::ceil((seconds * kLimitFactor + kLimitExtraSeconds) / 60));
  const int64_t days = minutes / 60 / 24;
  return fmt::format("{}{:02}:{:02}:00", days > 0 ? fmt::format("{}-", days) : "",
                     minutes / 60 % 24, minutes % 60);
}

void print_plan_as_json(const Plan& plan, const std::string& policy) {
  Json groups = Json::array();
  for (const PlannedGroup& group : plan.groups) {
    groups.push_back({{"name", group.name},
                      {"device", group.device},
                      {"jobs", group.jobs},
                      {"seconds_alone", group.seconds_alone},
                      {"max_co_runners", group.max_co_runners},
                      {"end_seconds", group.end_seconds}});
  }
  print_json({{"jobs", plan.jobs},
              {"makespan_seconds", plan.makespan_seconds},
              {"startup_seconds", plan.startup_seconds},
              {"time_limit", time_limit(plan.makespan_seconds)},
              {"policy", policy},
              {"devices", plan.devices},
              {"note", plan.note},
              {"groups", groups}});
}

void print_as_text(const Plan& plan, const std::string& policy) {
  size_t width = 4;
  for (const PlannedGroup& group : plan.groups) {
    width = std::max(width, printable(group.name).size());
  }
  const auto print_row = [&](const std::string& name, const auto&... cells) {
    std::cout << fmt::format("{:<{}}", name, width)
              << fmt::format("  {:>7}  {:<6}  {:>11}  {:>8}  {:>11}\n", cells...);
  };
  std::cout << fmt::format("{} on {}, policy {}\n\n", counted(plan.jobs, "job"), plan.devices,
                           policy);
  print_row("name", "jobs", "device", "each, alone", "together", "done after");
  for (const PlannedGroup& group : plan.groups) {
    print_row(printable(group.name), group.jobs, group.device, format_duration(group.seconds_alone),
              group.max_co_runners + 1, format_duration(group.end_seconds));
  }
  std::cout << fmt::format("\nPredicted time: {}, of which start-up is {}\nFor Slurm: --time={}\n",
                           format_duration(plan.makespan_seconds),
                           format_duration(plan.startup_seconds),
                           time_limit(plan.makespan_seconds));
}

ExitStatus execute(const PlanOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  ValidationClient client;
  client.wake_gpus(/*may_claim=*/true);
  CheckedManifest checked = check_manifest(options.manifest, options.overrides, client);
  if (!print_diagnostics(checked.manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  mention_earlier_run(checked, options.output);
  const std::string policy = options.policy.value_or(checked.manifest.policy);
  const Plan plan = make_plan(std::move(checked), client, policy_named(policy),
                              std::optional<int>(options.devices), start);
  if (!plan.note.empty()) {
    std::cerr << "note: " + printable(plan.note) + '\n';
  }
  if (options.json) {
    print_plan_as_json(plan, policy);
  } else {
    print_as_text(plan, policy);
  }
  return ExitStatus::finished;
}

}  // namespace

Command plan_command() {
  const auto options = std::make_shared<PlanOptions>();
  std::vector<Option> list{
      manifest_argument(&options->manifest),
      overrides_argument(&options->overrides),
      {"--devices N",
       &options->devices,
       "How many GPUs, or else cores, to plan for",
       {{1, 100000}}},
      policy_option(&options->policy),
      {"--output DIR", &options->output, "The run directory to compare with; runs/NAME by default"},
      {"--json", &options->json, "Print the plan as JSON"},
  };
  std::vector<Example> examples{
      {"study.yaml --devices 4", "Find a time limit for four GPUs"},
  };
  return {"plan", "Predict a run's packing and how long it takes", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
