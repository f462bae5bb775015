// Running the independent branches of a model side by side.
#pragma once

#include <ATen/core/Tensor.h>
#include <packrun/abi.h>

#include <type_traits>
#include <utility>
#include <vector>

namespace packrun::sdk {
namespace detail {

/// While it lives, run_branches() on this thread tells `reply` of its branches, or nobody if that
/// is null.
class BranchHost {
 public:
  explicit BranchHost(const PackrunReply* reply) : outer_(std::exchange(current(), reply)) {}
  BranchHost(const BranchHost&) = delete;
  BranchHost& operator=(const BranchHost&) = delete;
  ~BranchHost() { current() = outer_; }

  void tell_outer(int64_t branch) const {
    if (outer_ != nullptr) {
      outer_->branch(outer_->context, branch);
    }
  }

 private:
  static const PackrunReply*& current() {
    thread_local const PackrunReply* reply = nullptr;
    return reply;
  }

  const PackrunReply* outer_;
};

}  // namespace detail

/// Returns `branch(0)` to `branch(count - 1)`, which are called in that order on this thread. In a
/// model's forward() on a GPU, their kernels run on streams of their own, in the backward pass too.
/// The numbers are the same as in turn.
///
/// A branch may read any tensor that was there before, but change none that another reads, and use
/// nothing that another makes. Branches within a branch run in turn.
template <typename Branch>
auto run_branches(size_t count, const Branch& branch) {
  struct Fork : detail::BranchHost {
    Fork() : BranchHost(nullptr) {}
    ~Fork() { tell_outer(-1); }
  };
  std::vector<std::invoke_result_t<Branch, size_t>> results;
  results.reserve(count);
  const Fork fork;
  for (size_t index = 0; index < count; ++index) {
    fork.tell_outer(static_cast<int64_t>(index));
    results.push_back(branch(index));
  }
  return results;
}

}  // namespace packrun::sdk
