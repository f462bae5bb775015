#include "runner/manifest/keys/json_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

Json text_like(const char* pattern) {
  return {{"type", "string"}, {"pattern", pattern}};
}

Json bounded_number(const JobKey& key) {
  const Parameter& parameter = key.parameter;
  Json schema = number_schema(parameter.type);
  if (std::isfinite(parameter.minimum)) {
    schema[key.excludes_minimum ? "exclusiveMinimum" : "minimum"] = parameter.minimum;
  }
  if (std::isfinite(parameter.maximum)) {
    schema[key.excludes_maximum ? "exclusiveMaximum" : "maximum"] = parameter.maximum;
  }
  return schema;
}

Json choice_schema(const Names& choices) {
  Json allowed = choices;
  for (const std::string& choice : choices) {
    if (const Json typed = Json::parse(choice, nullptr, false);
        typed.is_number() || typed.is_boolean()) {
      allowed.push_back(typed);
    }
  }
  return {{"enum", allowed}};
}

Json plain_schema(const JobKey& key) {
  const Parameter& parameter = key.parameter;
  if (parameter.type == ValueType::boolean) {
    return any_of({{{"type", "boolean"}},
                   text_like("^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn][Oo]|[Oo][Nn]|[Oo]ff|"
                             "OFF)$")});
  }
  if (parameter.type == ValueType::integer || parameter.type == ValueType::real) {
    return bounded_number(key);
  }
  return parameter.choices.empty() ? text_schema() : choice_schema(parameter.choices);
}

Json item_schema(const JobKey& key) {
  switch (key.syntax) {
    case Syntax::plain:
      break;
    case Syntax::or_auto:
      return any_of({plain_schema(key), {{"const", "auto"}}});
    case Syntax::interval:
      return any_of({plain_schema(key), text_like("^[0-9][0-9_.eE+]* *([Ss]tep|[Ee]poch)s?$")});
    case Syntax::duration:
      return any_of({plain_schema(key), text_like("^[0-9.]")});
  }
  return plain_schema(key);
}

std::string help_on_row(const JobKey& key) {
  const auto& [selector, values] = key.only_if;
  const Value& default_value = key.parameter.default_value;
  return fmt::format(
      "{}{}{}. Takes {}{}.",
      selector.empty() ? "" : fmt::format("If {} is {}", selector, listed(values, "or")),
      selector.empty() ? "" : ": ", key.parameter.help, describe(key),
      default_value.is_none() ? "" : "; by default " + display_text(default_value));
}

}  // namespace

Json any_of(const std::vector<Json>& ways) {
  Json distinct = Json::array();
  for (const Json& way : ways) {
    if (std::find(distinct.begin(), distinct.end(), way) == distinct.end()) {
      distinct.push_back(way);
    }
  }
  return distinct.size() == 1 ? distinct.front() : Json{{"anyOf", distinct}};
}

Json one_or_list(const Json& item) {
  return any_of({item, {{"type", "array"}, {"items", item}}});
}

Json text_schema() {
  return {{"type", Json::array({"string", "number", "boolean"})}};
}

// 1e-3 is text to YAML 1.1, and 20_000 is to YAML 1.2.
Json number_schema(ValueType type) {
  return {{"type", Json::array({type == ValueType::integer ? "integer" : "number", "string"})},
          {"pattern", "^[-+]?([0-9][0-9_]*\\.?[0-9_]*|\\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?$"}};
}

Json value_schema(const JobKey& key) {
  const Json given = key.parameter.is_list ? one_or_list(item_schema(key)) : item_schema(key);
  return is_optional(key.parameter) ? any_of({given, {{"type", "null"}}}) : given;
}

std::string help_on(const std::vector<JobKey>& rows) {
  std::string help;
  for (const JobKey& key : rows) {
    if (const std::string line = help_on_row(key); help.find(line) == std::string::npos) {
      help += (help.empty() ? "" : "\n") + line;
    }
  }
  return help;
}

}  // namespace packrun::manifest
