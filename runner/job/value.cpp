#include "runner/job/value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

namespace packrun {
namespace {

struct JsonSpelling {
  std::string operator()(std::monostate /*none*/) const { return "null"; }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value == 0 ? 0 : value); }
  std::string operator()(const Path& path) const { return (*this)(path.written); }
  std::string operator()(const JsonText& text) const { return text.json; }

  std::string operator()(const std::string& text) const {
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  std::string operator()(const Value::List& items) const {
    std::vector<std::string> spelled;
    spelled.reserve(items.size());
    for (const Value& item : items) {
      spelled.push_back(canonical_json(item));
    }
    return fmt::format("[{}]", fmt::join(spelled, ","));
  }
};

}  // namespace

std::string canonical_json(const Value& value) {
  return std::visit(JsonSpelling{}, value.data);
}

std::string display_text(const Value& value) {
  if (value.is<std::string>()) {
    return value.as<std::string>();
  }
  return value.is<Path>() ? value.as<Path>().written : canonical_json(value);
}

}  // namespace packrun
