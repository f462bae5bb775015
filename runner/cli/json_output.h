#pragma once

#include <iostream>
#include <nlohmann/json.hpp>

namespace packrun::cli {

using Json = nlohmann::ordered_json;

template <typename Items, typename Describe>
Json list_of(const Items& items, const Describe& describe) {
  Json list = Json::array();
  for (const auto& item : items) {
    list.push_back(describe(item));
  }
  return list;
}

/// Text that is not UTF-8, as a plugin's or a file name may be, is repaired. An indent of -1 gives
/// one line.
inline void print_json(const Json& json, int indent = 2) {
  std::cout << json.dump(indent, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace packrun::cli
