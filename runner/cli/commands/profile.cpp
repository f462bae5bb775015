#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <utility>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/profiling/profile_cache.h"
#include "runner/support/text/printable.h"
#include "runner/validation/checked_manifest.h"
#include "runner/validation/kind_key.h"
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

/// A job to measure.
struct Subject {
  Job job;
  std::string key;
  int64_t batch_size = 0;
  std::string place;    ///< of its model in the manifest
  std::string refusal;  ///< why it cannot run
};

struct Kind {
  KindReport report;
  Subject subject;
  bool wants_gpu = false;
  bool wants_cpu = false;
  std::vector<Subject> resized;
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
  std::vector<Kind> kinds(checked.kind_keys.size());
  for (size_t index = 0; index < checked.needs.size(); ++index) {
    const Job& job = checked.manifest.jobs[index];
    const JobNeeds& needs = checked.needs[index];
    Kind& kind = kinds[needs.kind];
    if (kind.report.jobs == 0) {
      kind.subject = {job, checked.kind_keys[needs.kind], checked.inspections[index]->batch_size,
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

std::vector<Subject> resize(const Subject& original, const std::set<int64_t>& sizes,
                            ValidationClient& examiner, record::InputScanner& scanner) {
  std::vector<Subject> subjects;
  for (const int64_t size : sizes) {
    Subject subject{.job = original.job, .batch_size = size, .place = original.place};
    subject.job.settings.set("batch_size", {size});
    const Inspection inspection =
        examiner.inspect({subject.job.settings, subject.job.parent_statistics});
    subject.key = kind_key(subject.job.settings, inspection, scanner);
    if (const auto error = std::ranges::find_if(inspection.findings, &SettingIssue::is_error);
        error != inspection.findings.end()) {
      subject.refusal = error->message;
    } else if (inspection.batch_size < size) {
      subject.refusal = fmt::format("the data has only {} samples", inspection.batch_size);
    }
    subjects.push_back(std::move(subject));
  }
  return subjects;
}

/// Measures each kind once on a device, and keeps the profiles for later runs.
class Bench {
 public:
  Bench(const HostDescription& host, const std::vector<Kind>& kinds,
        std::unique_ptr<WorkerProcess> worker)
      : cache_(ProfileCache::of_user(host.libtorch_version)) {
    if (host.gpus.empty()) {
      gpu_ = cached_gpu(kinds);
    } else {
      gpu_ = host.gpus.front().spec;
      gpu_prober_.emplace(host.gpus.front().index, std::exchange(worker, nullptr));
    }
    cpu_prober_.emplace(kCpu, std::move(worker));
  }

  const std::optional<GpuSpec>& gpu() const { return gpu_; }

  Measurement measure(const Subject& subject, bool on_gpu, bool on_cpu) {
    Measurement measured{subject.batch_size};
    if (on_gpu && gpu_prober_) {
      measured.gpu = probe(subject, *gpu_prober_, gpu_);
    } else if (on_gpu && gpu_) {
      if (std::optional<Profile> cached = cache_.find(gpu_, subject.key)) {
        measured.gpu = Probe{std::move(cached)};
      }
    }
    if (on_cpu || !gpu_prober_) {
      measured.cpu = probe(subject, *cpu_prober_, std::nullopt);
    }
    return measured;
  }

 private:
  std::optional<GpuSpec> cached_gpu(const std::vector<Kind>& kinds) const {
    for (const GpuSpec& gpu : cache_.gpus()) {
      if (std::ranges::any_of(kinds, [&](const Kind& kind) {
            return kind.wants_gpu && cache_.find(gpu, kind.subject.key);
          })) {
        return gpu;
      }
    }
    return std::nullopt;
  }

  Probe probe(const Subject& subject, ProfileClient& prober, const std::optional<GpuSpec>& device) {
    if (!subject.refusal.empty()) {
      return {.failure = subject.refusal};
    }
    const auto [entry, is_new] = probes_.try_emplace({device.has_value(), subject.key});
    if (is_new) {
      std::cerr << fmt::format("measuring {} on the {}, in batches of {}\n",
                               printable(subject.job.name), device ? "GPU" : "CPU",
                               subject.batch_size);
      entry->second = prober.probe(subject.job, subject.place);
      if (entry->second.profile) {
        cache_.store(device, subject.key, *entry->second.profile);
      }
    }
    return entry->second;
  }

  ProfileCache cache_;
  std::optional<GpuSpec> gpu_;
  std::optional<ProfileClient> gpu_prober_;
  std::optional<ProfileClient> cpu_prober_;
  std::map<std::pair<bool, std::string>, Probe> probes_;
};

bool has_failed(const std::optional<Probe>& probe) {
  return probe && !probe->profile;
}

ExitStatus execute(const ProfileOptions& options) {
  ValidationClient examiner;
  examiner.wake_gpus(/*may_claim=*/false);
  CheckedManifest checked = check_manifest(options.manifest, options.overrides, examiner);
  if (!print_diagnostics(checked.manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  const HostDescription host = examiner.describe_host();
  stand_in_for_parents(checked);
  std::vector<Kind> kinds = kinds_in(checked);
  const std::set<int64_t> sizes(options.batch_sizes.begin(), options.batch_sizes.end());
  record::InputScanner scanner;
  for (Kind& kind : kinds) {
    kind.resized = resize(kind.subject, sizes, examiner, scanner);
  }

  Bench bench(host, kinds, examiner.release());
  views::ProfileReport report{bench.gpu()};
  if (host.gpus.empty()) {
    report.why_no_gpu = host.why_no_gpu;
  }
  ExitStatus status = ExitStatus::finished;
  for (Kind& kind : kinds) {
    kind.report.measured = bench.measure(kind.subject, kind.wants_gpu, kind.wants_cpu);
    if (has_failed(kind.report.measured.gpu) || has_failed(kind.report.measured.cpu)) {
      status = ExitStatus::job_failed;
    }
    for (const Subject& subject : kind.resized) {
      kind.report.batch_sizes.push_back(bench.measure(subject, /*on_gpu=*/true, /*on_cpu=*/true));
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
