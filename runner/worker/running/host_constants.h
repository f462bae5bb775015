#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace packrun::worker {

/// Copies on the device of what a step sends there, as `torch.zeros(n).to(device)` does. A graph
/// cannot read the host's memory, but it can read these.
class HostConstants {
 public:
  /// Whether it is small enough to be compared at each watched step.
  static bool takes(const at::Tensor& source);

  /// While it lives, this thread's copies to `device` come from the constants. An eager step adds
  /// those that it needs. A capture throws CaptureError if it lacks one.
  class Scope {
   public:
    Scope(HostConstants& constants, c10::Device device, bool is_capture);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// What to copy in place of `source`. Undefined for any other kind of copy.
    at::Tensor stand_in(const at::Tensor& target, const at::Tensor& source) const;

   private:
    HostConstants* constants_;
    c10::Device device_;
    bool is_capture_;
  };

  /// Of the numbers that the eager step sent, in their order.
  uint64_t signature() const { return signature_; }

 private:
  std::map<std::string, at::Tensor> tensors_;  ///< by type, shape and bytes
  uint64_t signature_ = 0;
};

}  // namespace packrun::worker
