#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "schedulers/cost/estimates.h"

namespace packrun {

/// Where jobs may no longer start, after faults.
class Restrictions {
 public:
  void add_device(GpuTypeIndex type) {
    devices_.push_back({type});
    gpus_in_use_ += type != kCpuType ? 1 : 0;
  }

  /// The job avoids these GPUs while there are others like them.
  void keep_from(JobIndex job, std::vector<DeviceIndex> gpus) { avoided_[job] = std::move(gpus); }
  /// False if it is a CPU, the last GPU, or retired already.
  bool retire(DeviceIndex index) {
    Device& device = devices_[index];
    if (device.type == kCpuType || device.is_retired || gpus_in_use_ == 1) {
      return false;
    }
    device.is_retired = true;
    --gpus_in_use_;
    return true;
  }

  bool allows(JobIndex job, DeviceIndex index) const {
    const auto found = avoided_.find(job);
    const auto is_avoided = [&](DeviceIndex device) {
      return std::ranges::count(found->second, device) > 0;
    };
    return !is_retired(index) && (found == avoided_.end() || !is_avoided(index) ||
                                  std::ranges::all_of(peers_of(index), is_avoided));
  }

  bool is_retired(DeviceIndex index) const { return devices_[index].is_retired; }
  bool is_in_use(GpuTypeIndex type) const {
    return std::ranges::any_of(
        devices_, [&](const Device& device) { return device.type == type && !device.is_retired; });
  }

  size_t gpus_in_use() const { return gpus_in_use_; }
  /// The other GPUs of its type that are in use.
  std::vector<DeviceIndex> peers_of(DeviceIndex index) const {
    std::vector<DeviceIndex> peers;
    const GpuTypeIndex type = devices_[index].type;
    for (DeviceIndex other = 0; type != kCpuType && other < devices_.size(); ++other) {
      if (other != index && devices_[other].type == type && !is_retired(other)) {
        peers.push_back(other);
      }
    }
    return peers;
  }

 private:
  struct Device {
    GpuTypeIndex type;
    bool is_retired = false;
  };

  std::vector<Device> devices_;
  size_t gpus_in_use_ = 0;
  std::map<JobIndex, std::vector<DeviceIndex>> avoided_;
};

}  // namespace packrun
