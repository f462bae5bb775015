#pragma once

#include <concepts>
#include <cstddef>

namespace packrun {

/// A place in one sort of table. It reads as a number, but cannot be passed for an index of another
/// sort, or compared with one.
template <typename Sort>
class TypedIndex {
 public:
  constexpr TypedIndex(size_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  constexpr operator size_t() const { return value_; }       // NOLINT(google-explicit-constructor)

  template <typename Other>
  TypedIndex(TypedIndex<Other>) = delete;  // NOLINT(google-explicit-constructor)
  template <typename Other>
  requires(!std::same_as<Sort, Other>) bool operator==(TypedIndex<Other>) const = delete;

  constexpr TypedIndex& operator++() {
    ++value_;
    return *this;
  }

 private:
  size_t value_;
};

using JobIndex = TypedIndex<struct OfJobs>;
using DeviceIndex = TypedIndex<struct OfDevices>;
/// Jobs of one kind share a profile.
using KindIndex = TypedIndex<struct OfKinds>;

}  // namespace packrun
