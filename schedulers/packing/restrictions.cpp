#include "schedulers/packing/restrictions.h"

#include <algorithm>

namespace packrun {

void Restrictions::add_device(GpuTypeIndex type) {
  devices_.push_back({type});
  gpus_in_use_ += type != kCpuType ? 1 : 0;
}

bool Restrictions::retire(DeviceIndex index) {
  Device& device = devices_[index];
  if (device.type == kCpuType || device.is_retired || gpus_in_use_ == 1) {
    return false;
  }
  device.is_retired = true;
  --gpus_in_use_;
  return true;
}

bool Restrictions::allows(JobIndex job, DeviceIndex index) const {
  const auto found = avoided_.find(job);
  const auto is_avoided = [&](DeviceIndex device) {
    return std::ranges::count(found->second, device) > 0;
  };
  return !is_retired(index) && (found == avoided_.end() || !is_avoided(index) ||
                                std::ranges::all_of(peers_of(index), is_avoided));
}

bool Restrictions::is_in_use(GpuTypeIndex type) const {
  return std::ranges::any_of(
      devices_, [&](const Device& device) { return device.type == type && !device.is_retired; });
}

std::vector<DeviceIndex> Restrictions::peers_of(DeviceIndex index) const {
  std::vector<DeviceIndex> peers;
  const GpuTypeIndex type = devices_[index].type;
  for (DeviceIndex other = 0; type != kCpuType && other < devices_.size(); ++other) {
    if (other != index && devices_[other].type == type && !is_retired(other)) {
      peers.push_back(other);
    }
  }
  return peers;
}

}  // namespace packrun
