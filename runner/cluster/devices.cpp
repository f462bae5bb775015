#include "runner/cluster/devices.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace packrun {
namespace {

/// Gives each thing to the claimant that has the fewest so far. Things with few claimants go
/// first, so that a rank that sees only one is not left with none.
template <typename Thing>
std::map<Thing, size_t> share_out(const std::map<Thing, std::vector<size_t>>& claims) {
  std::vector<std::pair<Thing, std::vector<size_t>>> ordered(claims.begin(), claims.end());
  std::ranges::stable_sort(ordered, {}, [](const auto& claim) { return claim.second.size(); });
  std::map<size_t, int> held;
  std::map<Thing, size_t> owners;
  for (const auto& [thing, claimants] : ordered) {
    const size_t owner = std::ranges::min(claimants, {}, [&](size_t rank) { return held[rank]; });
    ++held[owner];
    owners[thing] = owner;
  }
  return owners;
}

}  // namespace

std::string identity_of(const Gpu& gpu, const RankHello& rank) {
  const std::vector<std::string> names = named_gpus(rank.visible_devices);
  const auto index = static_cast<size_t>(gpu.index);
  return index < names.size() && names[index].starts_with("MIG-") ? names[index] : gpu.uuid;
}

std::vector<OwnedDevice> assign_devices(const std::vector<RankHello>& ranks) {
  using OnHost = std::pair<int, std::string>;
  std::map<OnHost, std::vector<size_t>> gpu_claims;
  std::map<std::pair<int, int>, std::vector<size_t>> cpu_claims;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Gpu& gpu : ranks[rank].description.gpus) {
      gpu_claims[{ranks[rank].host_leader, identity_of(gpu, ranks[rank])}].push_back(rank);
    }
    for (const int cpu : ranks[rank].cpus) {
      cpu_claims[{ranks[rank].host_leader, cpu}].push_back(rank);
    }
  }
  std::vector<int> core_counts(ranks.size());
  for (const auto& core : share_out(cpu_claims)) {
    ++core_counts[core.second];
  }
  const std::map<OnHost, size_t> gpu_owners = share_out(gpu_claims);

  std::map<int, int> ranks_on_host;
  for (const RankHello& hello : ranks) {
    ++ranks_on_host[hello.host_leader];
  }
  // Ranks that see the same GPUs number them alike, so a job of one can have those of another.
  std::map<OnHost, int> nodes;
  std::vector<OwnedDevice> devices;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const RankHello& hello = ranks[rank];
    std::vector<Gpu> owned = hello.description.gpus;
    std::erase_if(owned, [&](const Gpu& gpu) {
      return gpu_owners.at({hello.host_leader, identity_of(gpu, hello)}) != rank;
    });
    const int cores = std::min(core_counts[rank], hello.cpu_limit);
    const auto gpu_count = static_cast<int>(owned.size());
    const int64_t host_bytes = hello.memory_bytes / ranks_on_host[hello.host_leader];
    OnHost view{hello.host_leader, ""};
    for (const Gpu& gpu : hello.description.gpus) {
      view.second += identity_of(gpu, hello) + ',';
    }
    const int node = nodes.try_emplace(view, static_cast<int>(nodes.size())).first->second;
    for (const Gpu& gpu : owned) {
      devices.push_back({static_cast<int>(rank),
                         hello.host,
                         gpu.index,
                         {gpu.spec, std::max(1, cores / gpu_count), host_bytes / gpu_count, node,
                          gpu.taken_bytes, gpu.is_exclusive},
                         gpu.uuid});
    }
    // Each GPU's driving thread needs a core.
    devices.push_back({static_cast<int>(rank),
                       hello.host,
                       kCpu,
                       {std::nullopt, std::max(1, cores - gpu_count), host_bytes}});
  }
  return devices;
}

int most_gpus_together(const std::vector<OwnedDevice>& devices) {
  std::map<int, int> by_node;
  int most = 0;
  for (const OwnedDevice& device : devices) {
    most = std::max(most, device.spec.gpu ? ++by_node[device.spec.node] : 0);
  }
  return most;
}

std::string describe_devices(const std::vector<OwnedDevice>& devices) {
  std::map<std::string, int> gpus;
  int cores = 0;
  for (const OwnedDevice& device : devices) {
    if (device.spec.gpu) {
      ++gpus[device.spec.gpu->gpu_type];
    } else {
      cores += device.spec.cores;
    }
  }
  std::vector<std::string> parts;
  parts.reserve(gpus.size() + 1);
  for (const auto& [gpu_type, count] : gpus) {
    parts.push_back(fmt::format("{} x {}", count, gpu_type));
  }
  if (cores > 0) {
    parts.push_back(fmt::format("{} CPU core{}", cores, cores == 1 ? "" : "s"));
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace packrun
