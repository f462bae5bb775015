#include "runner/cluster/gpu_audit.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "runner/cluster/devices.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"

namespace packrun {
namespace {

constexpr const char* kOrUseCpu = "; or choose the CPU with --device cpu";

struct Host {
  std::set<std::string> gpus;
  int allocated = 0;
  int cores = 0;
  const RankHello* first = nullptr;
  const RankHello* deprived = nullptr;  ///< a rank that sees fewer GPUs than it names

  void add(const RankHello& rank) {
    for (const Gpu& gpu : rank.description.gpus) {
      gpus.insert(identity_of(gpu, rank));
    }
    allocated = std::max(allocated, rank.allocated_gpus);
    cores += rank.cpu_limit;
    first = first != nullptr ? first : &rank;
    if (named_gpus(rank.visible_devices).size() > rank.description.gpus.size()) {
      deprived = &rank;
    }
  }
};

std::string variable_of(const RankHello& rank) {
  return fmt::format("CUDA_VISIBLE_DEVICES='{}'", printable(rank.visible_devices));
}

std::optional<SettingIssue> audit_host(const Host& host) {
  const RankHello& rank = host.deprived != nullptr ? *host.deprived : *host.first;
  const auto allocated = static_cast<size_t>(host.allocated);
  const size_t seen = host.gpus.size();
  if (seen >= allocated && host.deprived == nullptr) {
    if (allocated == 0 || static_cast<size_t>(host.cores) >= seen) {
      return std::nullopt;
    }
    return SettingIssue{
        false, "",
        fmt::format("{} has {} but fewer cores, which slows them", rank.host, counted(seen, "GPU")),
        "ask for at least 2 cores a GPU with --cpus-per-task"};
  }
  const std::string promise =
      seen < allocated
          ? fmt::format("Slurm gave this job {} on {}", counted(allocated, "GPU"), rank.host)
          : fmt::format("{} names {} on {}", variable_of(rank),
                        counted(named_gpus(rank.visible_devices).size(), "GPU"), rank.host);
  if (seen == 0) {
    const char* variable = rank.visible_devices.empty() ? "is empty or unset" : "names none";
    const bool may_be_hidden = host.deprived == nullptr;
    return SettingIssue{
        true, "",
        fmt::format("{}, but none can be used: {}{}", promise, rank.description.why_no_gpu,
                    may_be_hidden ? fmt::format(" (CUDA_VISIBLE_DEVICES {})", variable) : ""),
        (may_be_hidden ? "leave CUDA_VISIBLE_DEVICES as Slurm sets it, and " : "") +
            how_to_reach_gpus(rank.description) + kOrUseCpu};
  }
  const bool is_mig = rank.visible_devices.starts_with("MIG-");
  return SettingIssue{
      seen < allocated && host.deprived != nullptr, "",
      fmt::format("{}, but only {} can be used", promise, seen),
      is_mig ? "a process gets one MIG slice, so start a rank for each: --gpus-per-task=1"
             : fmt::format("compare {} with `nvidia-smi -L` there", variable_of(rank))};
}

}  // namespace

std::string how_to_reach_gpus(const HostDescription& host) {
  return host.cuda_version.empty()
             ? "build packrun again with PACKRUN_CUDA=ON set"
             : fmt::format("see that `nvidia-smi` there lists the GPUs, with a driver for CUDA {}",
                           host.cuda_version.substr(0, host.cuda_version.find('.')));
}

std::vector<SettingIssue> audit_gpus(const std::vector<RankHello>& ranks,
                                     const GpuRequest& request) {
  std::map<int, Host> hosts;
  for (const RankHello& rank : ranks) {
    hosts[rank.host_leader].add(rank);
  }
  std::vector<SettingIssue> issues;
  size_t seen = 0;
  for (const auto& entry : hosts) {
    seen += entry.second.gpus.size();
    if (std::optional<SettingIssue> issue = audit_host(entry.second)) {
      issues.push_back(std::move(*issue));
    }
  }
  if (std::ranges::any_of(issues, &SettingIssue::is_error)) {
    return issues;
  }
  // A host cannot tell when its step was given less than the job has.
  const auto promised = static_cast<size_t>(request.for_tasks);
  if (request.any && seen == 0) {
    issues.push_back(
        {true, "",
         fmt::format("this Slurm job has GPUs, but packrun was started without them, on {}",
                     ranks.front().host),
         std::string("start it with srun and not with --gres=none; an --exclusive job needs "
                     "--gres=gpu:N there too") +
             kOrUseCpu});
  } else if (hosts.size() > 1 && seen < promised) {
    issues.push_back({true, "",
                      fmt::format("--gpus-per-task promises the ranks {}, but they see only {}",
                                  counted(promised, "GPU"), seen),
                      "mpirun hides such GPUs: use srun, or ask with --gpus-per-node"});
  }
  return issues;
}

}  // namespace packrun
