// Python's pickles, protocols 2 to 5, read as inert data: a call is recorded and never made.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats::pickle {

struct Object;

/// Text and bytes are views of the pickle. None and an integer wider than 64 bits are monostate.
using Value = std::variant<std::monostate, bool, int64_t, double, std::string_view, Object*>;

/// Objects may be shared, and may form cycles.
struct Object {
  enum class Kind : uint8_t { container, global, call, persistent_id };

  Kind kind = Kind::container;
  std::string_view module;  ///< of a global, or of the global that is called
  std::string_view name;
  const Object* arguments = nullptr;  ///< the tuple of a call or of a persistent id
  const Object* state = nullptr;      ///< what __setstate__ would get
  std::vector<Value> items;           ///< of a tuple, list or set
  std::vector<Value> entries;         ///< of a dictionary: key, value, key, value
};

/// Null if the value is no object.
inline const Object* object_in(const Value& value) {
  Object* const* object = std::get_if<Object*>(&value);
  return object == nullptr ? nullptr : *object;
}

class Pickle {
 public:
  /// Reads one pickle, and leaves `reader` after it. Throws FormatError.
  explicit Pickle(ByteReader& reader);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return root_; }
  const std::deque<Object>& objects() const { return objects_; }

 private:
  std::deque<Object> objects_;
  Value root_;
};

}  // namespace packrun::formats::pickle
