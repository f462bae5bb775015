#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/Storage.h>

#include <map>
#include <set>
#include <string>

namespace at {
struct RecordFunction;
}  // namespace at

namespace packrun::worker {

/// While it lives, it notes this thread's operators as a graph would record them. It changes
/// nothing of what they do.
class OperatorTrace {
 public:
  using Storages = std::map<const void*, c10::Storage>;

  explicit OperatorTrace(c10::Device device);
  OperatorTrace(const OperatorTrace&) = delete;
  OperatorTrace& operator=(const OperatorTrace&) = delete;
  ~OperatorTrace();

  /// Of the operators, their numbers, and where the older tensors that they use are.
  uint64_t signature() const { return signature_; }
  /// Those tensors' memory. While it is kept, nothing else can come to have its address.
  const Storages& older() const { return older_; }
  /// The first thing that a graph cannot do, as "waits ..." or "copies ..."; or empty.
  const std::string& obstacle() const { return obstacle_; }

 private:
  void start(const at::RecordFunction& call);
  void end(const at::RecordFunction& call);
  void note_obstacle(std::string_view name, c10::ArrayRef<const c10::IValue> arguments);
  void add(uint64_t number);
  void add(const c10::IValue& value);

  c10::Device device_;
  uint64_t handle_;
  int depth_ = 0;
  uint64_t signature_ = 0;
  Storages older_;
  std::set<const void*> made_;
  /// By the device's operators. Attention keeps its generator's offset there, unless it is
  /// captured.
  Storages left_on_host_;
  std::string obstacle_;
};

}  // namespace packrun::worker
