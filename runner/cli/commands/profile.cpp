#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <set>
#include <utility>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/job/sharing_keys.h"
#include "runner/profiling/measurer.h"
#include "runner/validation/checked_manifest.h"
#include "runner/views/profile/profile_report.h"

namespace packrun::cli {
namespace {

struct ProfileOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  std::vector<int64_t> batch_sizes;
  bool json = false;
};

using views::KindReport;
using views::Measurement;

struct Kind {
  KindReport report;
  JobToProfile subject;
  bool wants_gpu = false;
  bool wants_cpu = false;
  std::vector<JobToProfile> resized;
};

std::string label_of(const Job& job, const std::vector<Kind>& kinds) {
  std::string label = job.name;
  for (const auto& setting : job.settings.flatten()) {
    const auto differs = [&](const Kind& other) {
      const Value* value = other.subject.job.settings.find(setting.first);
      return other.subject.job.name == job.name && (value == nullptr || *value != setting.second);
    };
    const bool shapes_kind = setting.first.starts_with("dataset") ||
                             !computation_key(Settings(Settings::Entries{setting})).empty();
    if (shapes_kind && std::ranges::any_of(kinds, differs)) {
      label += fmt::format(" {}={}", setting.first, display_text(setting.second));
    }
  }
  return label;
}

std::vector<Kind> kinds_in(const CheckedManifest& checked) {
  std::vector<Kind> kinds(checked.index->kind_count());
  for (size_t index = 0; index < checked.needs.size(); ++index) {
    const Job& job = checked.manifest.jobs[index];
    const JobNeeds& needs = checked.needs[index];
    if (needs.is_command) {
      continue;
    }
    Kind& kind = kinds[needs.kind];
    if (kind.report.jobs == 0) {
      kind.subject = {job, checked.index->kind_key(needs.kind),
                      checked.inspections[index]->batch_size,
                      where_stated(checked.manifest, index)};
      kind.report = {.first_job = job.id,
                     .trains = job.settings.get<std::string>("task") == "train",
                     .is_reduced_precision = job.settings.get<std::string>("precision") == "bf16",
                     .threads = needs.threads,
                     .dataset_bytes = needs.dataset_bytes};
    }
    ++kind.report.jobs;
    const auto& device = job.settings.get<std::string>("device");
    kind.wants_gpu = kind.wants_gpu || device != "cpu";
    kind.wants_cpu = kind.wants_cpu || (device != "auto" && device != "cuda");
  }
  // Those that only some winners of a `from.best` would bring.
  std::erase_if(kinds, [](const Kind& kind) { return kind.report.jobs == 0; });
  for (Kind& kind : kinds) {
    kind.report.label = label_of(kind.subject.job, kinds);
  }
  return kinds;
}

Measurement measure_on_devices(Measurer& measurer, const JobToProfile& job, bool on_gpu,
                               bool on_cpu) {
  Measurement measured{job.batch_size};
  if (on_gpu) {
    measured.gpu = measurer.on_gpu(job);
  }
  if (on_cpu || !measurer.has_gpu()) {
    measured.cpu = measurer.on_cpu(job);
  }
  return measured;
}

bool has_failed(const std::optional<Probe>& probe) {
  return probe && !probe->profile;
}

ExitStatus execute(const ProfileOptions& options) {
  ValidationClient validator;
  validator.wake_gpus(/*may_claim=*/false);
  CheckedManifest checked = check_manifest(options.manifest, options.overrides, validator);
  if (!print_diagnostics(checked.manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  if (std::ranges::all_of(checked.needs, &JobNeeds::is_command)) {
    refuse_commands(checked, "profile");
  }
  const HostDescription host = validator.describe_host();
  prepare_for_timing(checked);
  std::vector<Kind> kinds = kinds_in(checked);
  const std::set<int64_t> sizes(options.batch_sizes.begin(), options.batch_sizes.end());
  record::InputScanner scanner;
  std::vector<std::string> gpu_kinds;
  for (Kind& kind : kinds) {
    for (const int64_t size : sizes) {
      kind.resized.push_back(with_batch_size(kind.subject, size, validator, scanner));
    }
    if (kind.wants_gpu) {
      gpu_kinds.push_back(kind.subject.key);
    }
  }

  Measurer measurer(host, gpu_kinds, validator.release(), std::cerr);
  views::ProfileReport report{measurer.gpu()};
  if (host.gpus.empty()) {
    report.why_no_gpu = host.why_no_gpu;
  }
  ExitStatus status = ExitStatus::finished;
  for (Kind& kind : kinds) {
    kind.report.measured =
        measure_on_devices(measurer, kind.subject, kind.wants_gpu, kind.wants_cpu);
    if (has_failed(kind.report.measured.gpu) || has_failed(kind.report.measured.cpu)) {
      status = ExitStatus::job_failed;
    }
    for (const JobToProfile& subject : kind.resized) {
      kind.report.batch_sizes.push_back(
          measure_on_devices(measurer, subject, /*on_gpu=*/true, /*on_cpu=*/true));
    }
    report.kinds.push_back(std::move(kind.report));
  }
  if (options.json) {
    print_json(views::profile_json(report));
  } else {
    std::cout << views::profile_text(report);
  }
  return status;
}

}  // namespace

Command profile_command() {
  const auto options = std::make_shared<ProfileOptions>();
  std::vector<Option> list{
      manifest_argument(&options->manifest),
      overrides_argument(&options->overrides),
      {"--batch-sizes N,...",
       &options->batch_sizes,
       "Compare the CPU and the GPU at these",
       {{1, std::numeric_limits<int>::max()}}},
      {"--json", &options->json, "Print the report as JSON"},
  };
  std::vector<Example> examples{
      {"study.yaml", "See what limits each kind of job"},
      {"study.yaml --batch-sizes 32,256", "See from which batch size a GPU pays"},
  };
  return {"profile", "Show where each kind of job spends its time, and what would help",
          std::move(list), std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
