#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "runner/cli/doctor/checks.h"
#include "runner/cluster/devices.h"
#include "runner/cluster/gpu_audit.h"
#include "runner/cluster/mpi_cluster.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::doctor {
namespace {

constexpr const char* kRebuild = "load the modules that packrun was built with, or build it again";

/// Throws SetupError if the plugins that it needs do not work.
Job small_job(ValidationClient& validator) {
  // In memory, so that a full disk is not blamed on LibTorch.
  const FileDescriptor file = memory_file();
  const std::string path = path_of(file);
  write_all(file,
            "jobs: [{model: mlp, dataset: {plugin: synthetic, train: 1024}, epochs: 100,"
            " fuse: never}]\n",
            path);
  Manifest manifest = check_manifest(path, {}, validator).manifest;
  for (const Diagnostic& diagnostic : manifest.diagnostics) {
    if (diagnostic.severity == Severity::error) {
      throw SetupError("a built-in plugin does not work: " + diagnostic.message);
    }
  }
  return std::move(manifest.jobs.at(0));
}

}  // namespace

DeviceChecks::DeviceChecks(MpiWorld& world, ValidationClient& validator) : validator_(&validator) {
  try {
    ranks_ = greet_ranks(world, validator);
    job_ = small_job(validator);
  } catch (const SetupError& error) {
    failure_ = {Verdict::failed, error.what(), kRebuild};
  }
}

Check DeviceChecks::libtorch() {
  if (!job_) {
    return failure_;
  }
  const std::string name = "LibTorch " + ranks_.front().description.libtorch_version;
  const Probe probe = ProfileClient(kCpu, validator_->release()).probe(*job_);
  if (!probe.profile) {
    return {Verdict::failed, name + " cannot train on the CPU: " + probe.failure, kRebuild};
  }
  return {Verdict::ok, name + " trains a built-in model on the CPU"};
}

const std::vector<Probe>& DeviceChecks::gpu_probes() {
  while (job_ && gpu_probes_.size() < ranks_.front().description.gpus.size()) {
    const int gpu = ranks_.front().description.gpus[gpu_probes_.size()].index;
    gpu_probes_.push_back(ProfileClient(gpu, nullptr).probe(*job_));
  }
  return gpu_probes_;
}

Check DeviceChecks::without_gpus() const {
  const HostDescription& host = ranks_.front().description;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool are_hidden = visible != nullptr && named_gpus(visible).empty();
  const bool has_card = ::access("/dev/nvidiactl", F_OK) == 0;
  if (host.cuda_version.empty()) {
    return {has_card && !are_hidden ? Verdict::warning : Verdict::skipped, host.why_no_gpu,
            how_to_reach_gpus(host)};
  }
  const std::string built = "built for CUDA " + host.cuda_version;
  if (are_hidden) {
    return {Verdict::skipped, built + ", but CUDA_VISIBLE_DEVICES hides any GPU",
            "unset it to use one"};
  }
  if (has_card) {
    return {Verdict::warning, fmt::format("{}, but {}", built, host.why_no_gpu),
            how_to_reach_gpus(host)};
  }
  return {Verdict::skipped, fmt::format("{}, but {}", built, host.why_no_gpu),
          "on a cluster, try a GPU node: srun --gpus=1 packrun doctor"};
}

Check DeviceChecks::cuda() {
  if (!job_) {
    return {Verdict::skipped, "it needs a working LibTorch"};
  }
  const HostDescription& host = ranks_.front().description;
  std::vector<SettingIssue> issues = audit_gpus(ranks_, requested_gpus());
  std::ranges::stable_partition(issues, &SettingIssue::is_error);
  if (!issues.empty() && issues.front().is_error) {
    return {Verdict::failed, issues.front().message, issues.front().suggestion};
  }
  if (host.gpus.empty()) {
    return without_gpus();
  }
  for (size_t gpu = 0; gpu < host.gpus.size(); ++gpu) {
    const Probe& probe = gpu_probes()[gpu];
    const std::string name = fmt::format("GPU {} ({})", gpu, host.gpus[gpu].spec.gpu_type);
    if (!probe.profile) {
      return {Verdict::failed, name + " cannot train: " + probe.failure,
              "see in `nvidia-smi` that nothing else fills it; if a kernel image is missing, build "
              "on a LibTorch and with CUDAARCHS that cover this card"};
    }
    if (!probe.profile->fits_lane) {
      return {Verdict::warning, name + " trains, but not from a CUDA graph: " + probe.obstacle,
              "unset CUDA_LAUNCH_BLOCKING and PYTORCH_NO_CUDA_MEMORY_CACHING, if they are set"};
    }
  }
  if (!issues.empty()) {
    return {Verdict::warning, issues.front().message, issues.front().suggestion};
  }
  return {Verdict::ok, fmt::format("CUDA {} trains it from a graph; a run would have {}",
                                   host.cuda_version, describe_devices(assign_devices(ranks_)))};
}

Check DeviceChecks::cupti() {
  const std::vector<Probe>& probes = gpu_probes();
  const auto working =
      std::ranges::find_if(probes, [](const Probe& probe) { return probe.profile.has_value(); });
  if (working == probes.end()) {
    return {Verdict::skipped, "it needs a working GPU"};
  }
  if (const size_t kernels = working->profile.value_or(Profile{}).kernels.size(); kernels > 0) {
    return {Verdict::ok, fmt::format("it traced the {} kernels of a step", kernels)};
  }
  return {Verdict::warning,
          "kernels cannot be traced, so packing rests on timing two copies of each job",
          text_variable("PACKRUN_NO_TRACE") == "1"
              ? "unset PACKRUN_NO_TRACE"
              : "do not run under another profiler, such as nsys, and see that the driver is no "
                "older than LibTorch's CUDA"};
}

}  // namespace packrun::doctor
