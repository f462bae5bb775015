// The jobs of a sweep often build one model from one seed, and most of that time goes into drawing
// its first weights.
#pragma once

namespace packrun::worker {

/// While it lives, a large uniform_() or normal_() on this thread's CPU that recent builds made
/// from the same state of the generator is copied. The numbers and the next state are LibTorch's
/// own.
class KeptDrawsScope {
 public:
  KeptDrawsScope();
  KeptDrawsScope(const KeptDrawsScope&) = delete;
  KeptDrawsScope& operator=(const KeptDrawsScope&) = delete;
  ~KeptDrawsScope();
};

}  // namespace packrun::worker
