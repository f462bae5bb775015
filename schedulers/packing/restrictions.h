#pragma once

#include <map>
#include <vector>

#include "schedulers/cost/estimates.h"

namespace packrun {

/// Where jobs may no longer start, after faults.
class Restrictions {
 public:
  void add_device(GpuTypeIndex type);

  /// The job avoids these GPUs while there are others like them.
  void keep_from(JobIndex job, std::vector<DeviceIndex> gpus) { avoided_[job] = std::move(gpus); }
  /// False if it is a CPU, the last GPU, or retired already.
  bool retire(DeviceIndex index);

  bool allows(JobIndex job, DeviceIndex index) const;
  bool is_retired(DeviceIndex index) const { return devices_[index].is_retired; }
  bool is_in_use(GpuTypeIndex type) const;
  size_t gpus_in_use() const { return gpus_in_use_; }
  /// The other GPUs of its type that are in use.
  std::vector<DeviceIndex> peers_of(DeviceIndex index) const;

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
