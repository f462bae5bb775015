#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "runner/worker/trunk/operator_scope.h"
#include "runner/worker/trunk/placeholder.h"

namespace packrun::worker {

/// A tensor, as a view of one of a recording's values.
struct Operand {
  size_t value = 0;
  TensorLayout layout;

  auto operator<=>(const Operand&) const = default;
};

/// The operators of a forward pass that need nothing but its batch and frozen tensors.
///
/// A value is what a storage holds at one time, so an operator that works in place makes a new one.
/// The first values are the model's tensors, by their place in its state. The batch's fields
/// follow.
struct Recording {
  struct Value {
    std::optional<size_t> call;  ///< that makes it
    TensorLayout layout;
    bool uses_batch = false;
    bool uses_frozen = false;

    bool is_of_trunk() const { return uses_batch && uses_frozen; }
  };

  struct Call {
    c10::OperatorHandle op;
    c10::Stack arguments;  ///< with a stand-in for each operand
    std::vector<Operand> operands;
    c10::Stack results;  ///< with a stand-in for each value; empty if it works in place
    std::vector<size_t> values;
    bool is_skipped = false;  ///< in a step

    bool is_in_place() const { return results.empty(); }
  };

  /// What the rest of the model takes from the trunk. In memory, it is `outer` times the samples'
  /// parts, one after another.
  struct Feature {
    Operand operand;
    int64_t outer = 1;

    /// A view or a copy, with the axes samples, outer and inner.
    at::Tensor by_sample(const at::Tensor& tensor, int64_t samples) const;
    /// The reverse. It has the operand's strides, so that operators choose the same kernels.
    at::Tensor laid_out(const at::Tensor& rows) const;
    /// Each `outer` that the tensor's shape allows.
    static std::vector<int64_t> possible_outers(const at::Tensor& tensor, int64_t samples);
  };

  /// Gives the storage of a frozen tensor, or a new one with a field of the batch.
  using Sources = std::function<c10::Storage(size_t value)>;

  /// Equal only for calls that give the same values.
  static std::string signature_of(const OperatorCall& call, const std::vector<Operand>& operands);

  /// By value: whether it is one of `wanted`, or needed for them.
  std::vector<bool> needed_for(const std::vector<size_t>& wanted) const;
  /// Runs the operators that those need. It does not call the model.
  std::vector<at::Tensor> compute(const std::vector<Operand>& wanted, const Sources& sources) const;
  std::vector<Operand> feature_operands() const;
  /// Each by_sample().
  std::vector<at::Tensor> compute_features(const Sources& sources) const;

  int64_t rows = 0;
  size_t first_field = 0;
  std::vector<Value> values;
  std::vector<Call> calls;
  std::unordered_map<std::string, size_t> calls_by_signature;
  std::vector<Feature> features;
  std::vector<bool> is_skipped;  ///< by value: a step does not make it, or reads it only to skip
};

/// Which value each storage holds. It keeps none alive.
class ValuesInMemory {
 public:
  void set(const at::Tensor& tensor, size_t value);
  std::optional<size_t> find(const at::Tensor& tensor) const;
  void erase(const at::Tensor& tensor);
  /// Those that something still holds, in the order of their values.
  std::multimap<size_t, c10::Storage> living() const;

 private:
  // A weak pointer keeps another storage from getting the address.
  std::map<const void*, std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, size_t>> values_;
};

/// Whether it is no more than a layout of a storage's numbers.
bool is_plain(const at::Tensor& tensor);

/// Whether the call must get that very tensor, and not one with the same numbers.
bool needs_whole(const OperatorCall& call, const at::Tensor& tensor, bool is_written);

/// Whether it takes only the shapes of its tensors, and gives one whose numbers are not set.
bool only_allocates(const OperatorCall& call);

}  // namespace packrun::worker
