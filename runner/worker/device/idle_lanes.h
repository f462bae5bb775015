#pragma once

#include <memory>
#include <vector>

#include "runner/worker/device/device.h"

namespace packrun::worker {

/// The lanes that earlier work has left. Their next user gets their cached memory too.
class IdleLanes {
 public:
  /// `device` must outlive it.
  explicit IdleLanes(Device& device) : device_(&device) {}

  /// A new one if none is left.
  std::unique_ptr<Lane> take() {
    if (lanes_.empty()) {
      return device_->make_lane();
    }
    std::unique_ptr<Lane> lane = std::move(lanes_.back());
    lanes_.pop_back();
    return lane;
  }

  /// It must have done its work, and its graphs must be gone.
  void keep(std::unique_ptr<Lane> lane) { lanes_.push_back(std::move(lane)); }
  void clear() { lanes_.clear(); }

 private:
  Device* device_;
  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace packrun::worker
