#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runner/job/value.h"

namespace packrun {

/// Values by dotted key, such as "optimizer.lr".
///
/// The jobs of a sweep differ in a few keys, so each holds only those, over a shared base.
class Settings {
 public:
  using Entries = std::map<std::string, Value, std::less<>>;

  Settings() = default;
  explicit Settings(Entries entries, std::shared_ptr<const Entries> base = nullptr)
      : own_(std::move(entries)), base_(std::move(base)) {}

  /// Setting none hides the base's value.
  void set(std::string key, Value value) {
    own_.insert_or_assign(std::move(key), std::move(value));
  }

  /// Null if the key is not set.
  const Value* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }

  /// Throws std::out_of_range if the key is not set.
  const Value& at(std::string_view key) const;

  template <typename T>
  const T& get(std::string_view key) const {
    return at(key).as<T>();
  }

  template <typename T>
  T get_or(std::string_view key, const T& fallback) const {
    const Value* value = find(key);
    return value != nullptr ? value->as<T>() : fallback;
  }

  /// The items of a list of texts; none if the key is not set.
  std::vector<std::string> texts(std::string_view key) const;

  /// Every key that is set and starts with `prefix`, without that prefix.
  Entries flatten(std::string_view prefix = "") const;

  const Entries& own() const { return own_; }
  const std::shared_ptr<const Entries>& base() const { return base_; }

 private:
  Entries own_;
  std::shared_ptr<const Entries> base_;
};

}  // namespace packrun
