#pragma once

#include <nlohmann/json.hpp>

namespace packrun {

using Json = nlohmann::ordered_json;

template <typename Items, typename Describe>
Json list_of(const Items& items, const Describe& describe) {
  Json list = Json::array();
  for (const auto& item : items) {
    list.push_back(describe(item));
  }
  return list;
}

}  // namespace packrun
