#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace packrun {

/// A file named in a manifest. Job ids and results use `written`; everything that opens the file
/// uses `resolved`, which is absolute.
struct Path {
  std::string written;
  std::string resolved;

  bool operator==(const Path&) const = default;
};

/// An argument of a Python object that no other type holds: None, or what has a mapping in it.
struct JsonText {
  std::string json;

  bool operator==(const JsonText&) const = default;
};

/// The value of one setting. std::monostate stands for none.
struct Value {
  using List = std::vector<Value>;

  std::variant<std::monostate, bool, int64_t, double, std::string, Path, List, JsonText> data;

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data);
  }
  template <typename T>
  const T& as() const {
    return std::get<T>(data);
  }
  bool is_none() const { return is<std::monostate>(); }
  bool operator==(const Value&) const = default;
};

/// The one JSON spelling of a value: no spaces, the shortest digits that give a real number back,
/// and a path as written. Job ids are hashes of it, so it never changes.
std::string canonical_json(const Value& value);

/// As canonical_json, but text and paths outside a list have no quotes.
std::string display_text(const Value& value);

}  // namespace packrun
