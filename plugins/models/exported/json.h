// What the readers of an archive's JSON documents share.
#pragma once

#include <nlohmann/json.hpp>

#include "formats/arrays/array.h"

namespace packrun::exported {

/// Copying or printing one recurses without a limit, so the readers only ever hold references.
using Json = nlohmann::json;

inline constexpr int kMaxNesting = 32;

inline void require(bool condition, const std::string& problem) {
  if (!condition) {
    throw formats::FormatError(problem);
  }
}

inline const std::string& text_of(const Json& json) {
  return json.get_ref<const std::string&>();
}

inline const Json::array_t& items_of(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

inline int64_t integer_of(const Json& json) {
  require(json.is_number_integer(), "it is damaged: a whole number is missing");
  return json.get<int64_t>();
}

/// The schema writes a union as an object with one member.
struct Union {
  explicit Union(const Json& json) : Union(only_member(json)) {}

  const std::string& tag;
  const Json& value;

 private:
  using Member = Json::object_t::value_type;

  explicit Union(const Member& member) : tag(member.first), value(member.second) {}

  static const Member& only_member(const Json& json) {
    const auto& members = json.get_ref<const Json::object_t&>();
    require(members.size() == 1, "it is damaged: a union does not have exactly one member");
    return *members.begin();
  }
};

}  // namespace packrun::exported
