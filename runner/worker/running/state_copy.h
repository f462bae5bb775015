#pragma once

#include <c10/util/ScopeExit.h>

#include <vector>

#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// A second copy of a model's tensors on their device, which can stand in for them. Copying is
/// queued on the lane that is entered.
class StateCopy {
 public:
  /// take() also copies `sums`, in the same kernel, but they never stand in.
  StateCopy(const PluginModel& model, const at::Tensor& sums);

  const at::Tensor& sums() const { return sums_; }

  void take() const;
  void put_back() const;

  /// While the result lives, whatever the model queues or captures uses the copy.
  [[nodiscard]] auto swap_in() const {
    swap();
    return c10::make_scope_exit([this] { swap(); });
  }

 private:
  /// Exchanges the memory under the tensors, so that every view that a plugin keeps follows.
  void swap() const;

  at::Tensor sums_;
  std::vector<at::Tensor> originals_;  ///< each covers one whole storage; the last is of the sums
  std::vector<at::Tensor> copies_;
};

}  // namespace packrun::worker
