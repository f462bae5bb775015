#pragma once

#include <packrun/tensors.h>

#include <set>

#include "runner/worker/trunk/recording.h"

namespace packrun::worker {

/// Runs the operators of one forward pass, and records those whose results cannot change.
class Recorder {
 public:
  /// Each field of the batch must have a storage to itself.
  Recorder(ValuesInMemory frozen, size_t state_size, const sdk::Tensors& batch);

  void handle(const OperatorCall& call);
  /// While the outputs live. It leaves each feature's `outer` to be found.
  Recording finish();

  /// The places in the state of frozen tensors that were written after all.
  const std::set<size_t>& written() const { return written_; }
  /// After finish(): of all the numbers that operators gave, the share that a step would skip.
  double skipped_share() const;

 private:
  bool mixes_samples(const OperatorCall& call) const;
  bool can_keep(const OperatorCall& call, c10::ArrayRef<c10::IValue> results,
                bool uses_batch) const;
  void add(Recording::Call call, const std::string& signature, c10::ArrayRef<c10::IValue> results);
  void note_use(const Operand& operand);
  void note_uses(const OperatorCall& call);

  at::Device device_;
  Recording recording_;
  ValuesInMemory memory_;
  std::set<size_t> written_;
  int64_t all_elements_ = 0;
  int64_t skipped_elements_ = 0;
};

}  // namespace packrun::worker
