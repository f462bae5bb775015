// Which rank owns which device.
#pragma once

#include <string>
#include <vector>

#include "runner/node/host_gpus.h"
#include "runner/protocol/messages.h"
#include "schedulers/cost/needs.h"

namespace packrun {

struct OwnedDevice {
  int rank = 0;
  std::string host;
  int gpu = kCpu;  ///< as its rank numbers it
  DeviceSpec spec;
  std::string uuid;

  /// "cpu", or such as "cuda:0".
  std::string name() const { return gpu == kCpu ? "cpu" : "cuda:" + std::to_string(gpu); }
};

/// The same for every rank that sees the GPU: its UUID, or for a MIG slice, which may report the
/// whole card's, the slice's name.
std::string identity_of(const Gpu& gpu, const RankHello& rank);

/// Gives each GPU and each core of a host to exactly one of the ranks that can
/// use it, as evenly as it can. Every rank gets a CPU device of at least one core.
std::vector<OwnedDevice> assign_devices(const std::vector<RankHello>& ranks);

/// The most GPUs that one job can have.
int most_gpus_together(const std::vector<OwnedDevice>& devices);

/// Such as "2 x NVIDIA H100 and 14 CPU cores".
std::string describe_devices(const std::vector<OwnedDevice>& devices);

}  // namespace packrun
