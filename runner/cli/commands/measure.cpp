#include <fmt/format.h>

#include <iostream>
#include <set>

#include "runner/cli/command.h"
#include "runner/cli/messages.h"
#include "runner/node/signals.h"
#include "runner/profiling/calibration/campaign.h"
#include "runner/profiling/calibration/measurements.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {
namespace {

struct MeasureOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  std::optional<std::string> from;
  std::vector<int64_t> copies{2, 4, 8, 16, 32};
  int64_t pairs = 28;
  double seconds = 0.2;
  std::optional<std::string> plot;
  std::optional<std::string> output;
  bool json = false;
};

constexpr double kUsableMemory = 0.8;
constexpr const char* kHeading = "measured predicted   error  jobs (measured/predicted speeds)\n";

std::string row_of(const MeasuredSet& set, const Measurements& measurements) {
  const std::string name = printable(name_of(set, measurements));
  const std::optional<MeasuredSet> predicted = predict(set, measurements);
  if (!predicted) {
    return fmt::format("{:7.2f}x {:>9} {:7}  {}\n", gain_of(set), "unknown", "", name);
  }
  std::string speeds;
  for (size_t member = 0; member < set.size(); ++member) {
    speeds += fmt::format("{}{:.2f}/{:.2f}", member > 0 ? ", " : "", set[member].speed,
                          (*predicted)[member].speed);
  }
  return fmt::format("{:7.2f}x {:8.2f}x {:+6.1f}%  {} ({})\n", gain_of(set), gain_of(*predicted),
                     100 * (gain_of(*predicted) / gain_of(set) - 1), name, speeds);
}

std::string summary_of(const Measurements& measurements) {
  std::string text =
      "\nError of the predicted gain on " + printable(measurements.gpu.gpu_type) + '\n';
  const auto add = [&](const char* label, const std::vector<SetShape>& shapes) {
    if (const GainError error = gain_error(measurements, shapes); error.sets > 0) {
      text += fmt::format("  {:17} mean {:4.1f}%, worst {:4.1f}%, {}\n", label, 100 * error.mean,
                          100 * error.worst, counted(error.sets, "set"));
    }
  };
  add("copies", {SetShape::copies});
  add("pairs", {SetShape::pair});
  add("copies and pairs", {SetShape::copies, SetShape::pair});
  add("mixtures", {SetShape::mixture});
  return text;
}

void save(const MeasureOptions& options, const Measurements& measurements) {
  if (options.output) {
    replace_file(*options.output, json_text(measurements));
  }
  if (options.plot) {
    replace_file(*options.plot, accuracy_plot(measurements));
  }
}

/// The first job of each kind that would take a GPU. Its data set comes off the free memory.
std::vector<Job> choose_kinds(const CheckedManifest& checked, Campaign& campaign) {
  std::vector<Job> jobs;
  std::set<size_t> kinds;
  std::set<size_t> datasets;
  std::set<std::string> names;
  for (size_t index = 0; index < checked.needs.size(); ++index) {
    const JobNeeds& needs = checked.needs[index];
    if (needs.on_gpu && kinds.insert(needs.kind).second) {
      const Job& job = jobs.emplace_back(checked.manifest.jobs[index]);
      campaign.names.push_back(names.insert(job.name).second ? job.name : job.name + " " + job.id);
      campaign.free_bytes -= datasets.insert(needs.dataset).second ? needs.dataset_bytes : 0;
    }
  }
  if (jobs.empty()) {
    throw SetupError("no job of the manifest would run on a GPU, so there is nothing to measure");
  }
  return jobs;
}

ExitStatus measure(const MeasureOptions& options, std::ostream& table, Measurements& measurements) {
  ValidationClient validator;
  validator.wake_gpus(/*may_claim=*/true);
  CheckedManifest checked = check_manifest(options.manifest, options.overrides, validator);
  if (!print_diagnostics(checked.manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  refuse_commands(checked, "measure");
  prepare_for_timing(checked);
  const HostDescription host = validator.describe_host();
  if (host.gpus.empty()) {
    throw SetupError("measuring needs a GPU, but " + host.why_no_gpu +
                     ". --from shows stored measurements without one");
  }
  measurements.gpu = host.gpus.front().spec;
  save(options, measurements);  // so that a bad path costs no time on the GPU

  Campaign campaign{.copies = {options.copies.begin(), options.copies.end()},
                    .most_pairs = static_cast<size_t>(options.pairs)};
  campaign.free_bytes =
      static_cast<int64_t>(kUsableMemory * static_cast<double>(measurements.gpu.memory_bytes));
  campaign.on_measured = [&] {
    table << row_of(measurements.sets.back(), measurements) << std::flush;
    save(options, measurements);
  };
  campaign.on_skipped = [](const std::string& name, const std::string& reason) {
    std::cerr << printable(fmt::format("skipped {}: {}", name, reason)) << '\n';
  };
  ColocationTimer timer(validator.release(), host.gpus.front().index,
                        choose_kinds(checked, campaign), options.seconds);
  catch_stop_signals();
  table << kHeading;
  try {
    run_campaign(campaign, timer, measurements);
  } catch (const std::exception& error) {
    print_error(error);
    return stop_requested() ? ExitStatus::interrupted : ExitStatus::job_failed;
  }
  return measurements.sets.empty() ? ExitStatus::job_failed : ExitStatus::finished;
}

ExitStatus execute(const MeasureOptions& options) {
  if (options.manifest.empty() == !options.from) {
    throw SetupError("give either a manifest to measure, or --from and stored measurements");
  }
  std::ostream& table = options.json ? std::cerr : std::cout;
  Measurements measurements;
  ExitStatus status = ExitStatus::finished;
  if (options.from) {
    measurements = read_measurements(*options.from);
    table << kHeading;
    for (const MeasuredSet& set : measurements.sets) {
      table << row_of(set, measurements);
    }
  } else if (status = measure(options, table, measurements); status == ExitStatus::bad_input) {
    return status;
  }
  table << summary_of(measurements);
  if (options.json) {
    std::cout << json_text(measurements);
  }
  save(options, measurements);
  return status;
}

}  // namespace

Command measure_command() {
  const auto options = std::make_shared<MeasureOptions>();
  std::vector<Option> list{
      {"[MANIFEST]", &options->manifest, "The YAML file of jobs"},
      overrides_argument(&options->overrides),
      {"--copies N,...",
       &options->copies,
       "How many of each kind; 2,4,8,16,32 by default",
       {{2, 256}}},
      {"--pairs N", &options->pairs, "The most unlike pairs; 28 by default", {{0, 10000}}},
      {"--seconds S",
       &options->seconds,
       "How long each set is timed; 0.2 by default",
       {{0.01, 600}}},
      {"--from FILE", &options->from, "Predict for stored measurements; needs no GPU"},
      {"--output FILE", &options->output, "Store the measurements, after each set"},
      {"--plot FILE", &options->plot, "Draw predicted against measured gains, as SVG"},
      {"--json", &options->json, "Print the measurements and profiles as JSON"},
  };
  std::vector<Example> examples{
      {"study.yaml --copies 2,8 --output gains.json", "Time 2 and 8 copies of each kind of job"},
      {"--from gains.json --plot gains.svg", "Draw them later, without a GPU"},
  };
  return {"measure", "Time jobs that share a GPU, beside the predicted gains", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
