#include "runner/profiling/measurer.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/support/text/printable.h"
#include "runner/validation/inspection_index.h"

namespace packrun {

JobToProfile with_batch_size(const JobToProfile& original, int64_t size,
                             ValidationClient& validator, record::InputScanner& scanner) {
  JobToProfile resized{.job = original.job, .batch_size = size, .place = original.place};
  Job& job = resized.job;
  job.settings.set("batch_size", {size});
  const Inspection inspection = validator.inspect({job.settings, job.parent_statistics});
  resized.key = kind_key(job.settings, inspection, scanner);
  if (const auto error = std::ranges::find_if(inspection.issues, &SettingIssue::is_error);
      error != inspection.issues.end()) {
    resized.refusal = error->message;
  } else if (inspection.batch_size < size) {
    resized.refusal = fmt::format("the data has only {} samples", inspection.batch_size);
  }
  return resized;
}

Measurer::Measurer(const HostDescription& host, const std::vector<std::string>& gpu_kinds,
                   std::unique_ptr<WorkerProcess> worker, std::ostream& progress)
    : cache_(ProfileCache::of_user(host.libtorch_version)), progress_(&progress) {
  if (!host.gpus.empty()) {
    gpu_ = host.gpus.front().spec;
    gpu_client_.emplace(host.gpus.front().index, std::move(worker));
    cpu_client_.emplace(kCpu, nullptr);
    return;
  }
  cpu_client_.emplace(kCpu, std::move(worker));
  for (const GpuSpec& cached : cache_.gpus()) {
    const auto has_profile = [&](const std::string& kind) {
      return cache_.find(cached, kind).has_value();
    };
    if (std::ranges::any_of(gpu_kinds, has_profile)) {
      gpu_ = cached;
      return;
    }
  }
}

std::optional<Probe> Measurer::on_gpu(const JobToProfile& subject) {
  if (gpu_client_) {
    return probe(subject, *gpu_client_, gpu_);
  }
  std::optional<Profile> cached = gpu_ ? cache_.find(gpu_, subject.key) : std::nullopt;
  return cached ? std::optional(Probe{std::move(cached)}) : std::nullopt;
}

Probe Measurer::probe(const JobToProfile& subject, ProfileClient& client,
                      const std::optional<GpuSpec>& device) {
  if (!subject.refusal.empty()) {
    return {.failure = subject.refusal};
  }
  const auto [entry, is_new] = probes_.try_emplace({device.has_value(), subject.key});
  if (is_new) {
    *progress_ << fmt::format("measuring {} on the {}, in batches of {}\n",
                              printable(subject.job.name), device ? "GPU" : "CPU",
                              subject.batch_size);
    entry->second = client.probe(subject.job, subject.place);
    if (entry->second.profile) {
      cache_.store(device, subject.key, *entry->second.profile);
    }
  }
  return entry->second;
}

}  // namespace packrun
