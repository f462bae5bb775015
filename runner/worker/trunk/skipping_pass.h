#pragma once

#include <packrun/tensors.h>

#include "runner/worker/trunk/recording.h"

namespace packrun::worker {

/// One forward pass in which the trunk's operators give placeholders and launch nothing. Any other
/// operator gets true values: the kept features, or else what the recording computes there and
/// then.
class SkippingPass {
 public:
  /// A new tensor with that feature of the batch's samples, as Feature::by_sample() gives it.
  using Features = std::function<at::Tensor(size_t index)>;

  /// The first two must outlive it. `frozen` knows the frozen tensors.
  SkippingPass(const Recording& recording, const ValuesInMemory& frozen, Recording::Sources sources,
               Features features, at::Device device);

  /// Calls `model`, and then finish(). It puts each field that the trunk reads into `batch`: from
  /// the sources if it `is_read_later`, and else as a placeholder.
  sdk::Tensors forward(sdk::Tensors& batch, bool is_read_later,
                       const std::function<sdk::Tensors(const sdk::Tensors&)>& model);
  /// For the OperatorScope around that.
  void handle(const OperatorCall& call);
  /// Fills each placeholder that is still held, and skips nothing from then on.
  void finish();

  /// Whether it has had to run any of the trunk.
  bool has_departed() const { return has_departed_; }

 private:
  bool skip(const OperatorCall& call);
  at::Tensor placeholder_for(size_t value);
  at::Tensor true_value(const Operand& operand);
  void fill(const c10::Storage& placeholder, size_t value);

  const Recording* recording_;
  const ValuesInMemory* frozen_;
  Recording::Sources sources_;
  Features features_;
  at::Device device_;
  ValuesInMemory placeholders_;  ///< and fields, which an operator in place may turn into ones
  std::map<Operand, at::Tensor> read_;  ///< nothing writes these
  bool is_finished_ = false;
  bool has_departed_ = false;
};

}  // namespace packrun::worker
