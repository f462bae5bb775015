// The `trainable` setting.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <packrun/tensors.h>

#include <optional>
#include <set>

#include "formats/weights/name_patterns.h"

namespace packrun::worker {

/// The tensors of a model that no pattern names.
class FrozenTensors {
 public:
  FrozenTensors() = default;
  /// Turns their gradients off, and the others' on. Throws SettingError for a pattern that names
  /// nothing.
  FrozenTensors(const formats::NamePatterns& trainable, const sdk::Tensors& parameters,
                const sdk::Tensors& buffers);

  const sdk::Tensors& buffers() const { return buffers_; }

  /// While it lives, a norm layer of this thread whose statistics are frozen runs as in evaluation.
  /// That happens in LibTorch's dispatcher, so it holds for any plugin and for a recorded graph.
  class Scope {
   public:
    explicit Scope(const FrozenTensors& frozen);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::optional<c10::impl::IncludeDispatchKeyGuard> key_;
  };

  bool has_statistic(const at::Tensor& tensor) const;
  bool has_counter(const at::Tensor& tensor) const;

 private:
  sdk::Tensors buffers_;
  // By their storages, which views share.
  std::set<const void*> statistics_;
  std::set<const void*> counters_;
};

}  // namespace packrun::worker
