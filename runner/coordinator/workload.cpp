#include "runner/coordinator/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "runner/support/errors.h"

namespace packrun {

Policy policy_named(const std::string& text) {
  const std::optional<Policy> policy = parse_policy(text);
  if (!policy) {
    throw SetupError(
        fmt::format("the policy '{}' is not pack, exclusive, or fixed:N with N from 1 to {}", text,
                    Policy::kMostLanes));
  }
  return *policy;
}

void Workload::take_jobs(CheckedManifest& checked) {
  Manifest& manifest = checked.manifest;
  folder = manifest.file.parent_path();
  uses_mps = manifest.mps;
  for (size_t job = 0; Job & listed : std::exchange(manifest.jobs, {})) {
    jobs.add({std::move(listed), fit_to_devices(checked.needs[job]), checked.inspections[job]});
    ++job;
  }
  manifest_jobs = jobs.size();
  dependencies = std::move(manifest.dependencies);
  inspections = checked.index;
  max_failures = manifest.max_failures;
}

JobNeeds Workload::fit_to_devices(JobNeeds needs) const {
  needs.on_gpu = needs.on_gpu && std::ranges::any_of(devices, [](const OwnedDevice& device) {
                   return device.spec.gpu.has_value();
                 });
  needs.uses_mps =
      uses_mps && needs.is_command && needs.on_gpu && needs.may_share && policy.max_jobs > 1;
  return needs;
}

void Workload::require_gpus_together(const CheckedManifest& checked) const {
  const int most = most_gpus_together(devices);
  for (size_t job = 0; most > 0 && job < checked.needs.size(); ++job) {
    if (const JobNeeds& needs = checked.needs[job]; needs.on_gpu && needs.gpus > most) {
      throw SetupError(fmt::format(
          "the job `{}` asks for `gpus: {}`, but no rank sees more than {}. Under Slurm, ask with "
          "--gpus-per-node, since --gpus-per-task hides the others",
          checked.manifest.jobs[job].name, needs.gpus, most));
    }
  }
}

std::vector<DeviceIndex> Workload::device_of_each_type() const {
  std::map<std::optional<std::string>, DeviceIndex, std::greater<>> by_type;
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    const std::optional<GpuSpec>& gpu = devices[device].spec.gpu;
    by_type.try_emplace(gpu ? std::optional(gpu->gpu_type) : std::nullopt, device);
  }
  const auto firsts = std::views::values(by_type);
  return {firsts.begin(), firsts.end()};
}

bool may_run_on(const JobNeeds& needs, const DeviceSpec& device) {
  return device.gpu ? needs.on_gpu : !needs.on_gpu || needs.may_use_cpu;
}

}  // namespace packrun
