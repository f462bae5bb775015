#include "runner/manifest/json_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runner/job/python_call.h"
#include "runner/manifest/entries/axis.h"
#include "runner/manifest/expansion/plugin_catalog.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/keys/slurm_block.h"
#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

using Json = nlohmann::json;

/// Without repeats.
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

// `type` is integer or real. 1e-3 is text to YAML 1.1, and 20_000 is to YAML 1.2.
Json number_schema(ValueType type) {
  return {{"type", Json::array({type == ValueType::integer ? "integer" : "number", "string"})},
          {"pattern", "^[-+]?([0-9][0-9_]*\\.?[0-9_]*|\\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?$"}};
}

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
    case Syntax::label:
    case Syntax::python:
    case Syntax::command:
    case Syntax::param:
    case Syntax::or_balanced:
      break;
    case Syntax::or_auto:
      return any_of({plain_schema(key), {{"const", "auto"}}});
    case Syntax::interval:
      return any_of({plain_schema(key), text_like("^[0-9][0-9_.eE+]* *([Ss]tep|[Ee]poch)s?$")});
    case Syntax::duration:
      return any_of({plain_schema(key), text_like("^[0-9.]")});
    case Syntax::groups:
      return {{"type", "array"},
              {"items",
               {{"type", "object"},
                {"properties",
                 {{"match", one_or_list(text_schema())},
                  {"lr", number_schema(ValueType::real)},
                  {"weight_decay", number_schema(ValueType::real)}}},
                {"patternProperties", {{"^x-", true}}},
                {"required", Json::array({"match"})},
                {"additionalProperties", false}}}};
  }
  return plain_schema(key);
}

std::string help_on_row(const JobKey& key) {
  const auto& [selector, values] = key.only_if;
  const Value& default_value = key.parameter.default_value;
  return fmt::format(
      "{}{}. Takes {}{}.",
      selector.empty() ? "" : fmt::format("If {} is {}: ", selector, listed(values, "or")),
      key.parameter.help, describe(key),
      default_value.is_none() ? "" : "; by default " + display_text(default_value));
}

/// An editor's YAML parser has given the text a type before the schema sees it, so this also allows
/// the other types as which a good value may arrive.
Json value_schema(const JobKey& key) {
  Json given = key.parameter.is_list ? one_or_list(item_schema(key)) : item_schema(key);
  if (key.syntax == Syntax::or_balanced) {
    given = any_of({given, {{"const", "balanced"}}});
  }
  return is_optional(key.parameter) ? any_of({given, {{"type", "null"}}}) : given;
}

/// What an editor shows for the key that has these rows. Empty if there are none.
std::string help_on(const std::vector<JobKey>& rows) {
  std::string help;
  for (const JobKey& key : rows) {
    if (const std::string line = help_on_row(key); help.find(line) == std::string::npos) {
      help += (help.empty() ? "" : "\n") + line;
    }
  }
  return help;
}

/// What stands behind a key: its value, an axis of values, or a distribution of them.
enum class Form : uint8_t { value, axis, draw };

/// The keys that may be written in some part of a manifest.
struct Scope {
  std::string plugin;  ///< empty where it is not known, so that any parameter may be right
  /// By dotted name. A group such as "optimizer" has no rows.
  std::map<std::string, std::vector<JobKey>> rows;

  void add(const JobKey& key) {
    const std::string& name = key.parameter.name;
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      rows[name.substr(0, dot)];
    }
    rows[name].push_back(key);
  }

  bool is_group(const std::string& name) const {
    return std::ranges::any_of(rows, [&](const auto& row) { return is_within(row.first, name); });
  }
};

bool belongs_to_plugin(std::string_view name) {
  return name == "model" || name == "dataset" || is_within(name, "model") ||
         is_within(name, "dataset");
}

Json closed(Json properties) {
  return {{"type", "object"},
          {"properties", std::move(properties)},
          {"patternProperties", {{"^x-", true}}},
          {"additionalProperties", false}};
}

Json with_only(const std::string& key, const Json& value) {
  Json mapping = closed({{key, value}});
  mapping["required"] = Json::array({key});
  return mapping;
}

/// A mapping that names a Python object. Only Python can say which arguments it takes.
Json python_object() {
  Json name = text_like("^[^: ]+:[^: ]+$");
  name["description"] = "a Python callable, as MODULE:NAME; the keys beside it are its arguments";
  return {{"type", "object"},
          {"properties", {{"python", name}}},
          {"required", Json::array({"python"})}};
}

Json list_of(const Json& item) {
  return {{"type", "array"}, {"items", item}, {"minItems", 1}};
}

Json pair_of(ValueType type) {
  return {{"type", "array"}, {"items", number_schema(type)}, {"minItems", 2}, {"maxItems", 2}};
}

/// A heading that has no shape here takes any value.
Json described(std::span<const Heading> headings, const Json& shapes) {
  Json properties;
  for (const auto& [name, help] : headings) {
    properties[name] = shapes.value(name, Json::object());
    properties[name]["description"] = help;
  }
  return properties;
}

class SchemaWriter {
 public:
  explicit SchemaWriter(const std::map<std::string, PluginDescription>& plugins) {
    for (const JobKey& key : job_keys()) {
      any_job_.add(key);
    }
    const Scope built_in = any_job_;
    for (const auto& [name, description] : plugins) {
      Scope& scope = plugins_[name_of(description.kind)].emplace_back(Scope{name, built_in.rows});
      for (const Parameter& parameter : description.parameters) {
        const JobKey key = key_of(parameter, description.kind);
        scope.rows.erase(key.parameter.name);
        scope.add(key);
        if (find_job_key(key.parameter.name) == nullptr) {
          any_job_.add(key);
        }
      }
    }
  }

  Json write() {
    Json dataset = plugins_mapping("dataset");
    for (const char* key : {"plugin", "python", "train", "val", "test"}) {
      dataset["anyOf"].push_back({{"required", Json::array({key})}});
      if (std::ranges::count(kPythonSplits, std::string("dataset.") + key) > 0) {
        dataset["anyOf"].back()["properties"][key] = python_object();
      }
    }
    const Json shapes{
        {"version", {{"const", kManifestVersion}}},
        {"name", text_schema()},
        {"output", text_schema()},
        {"plugin_path", one_or_list(text_schema())},
        {"max_failures", {{"type", "integer"}, {"minimum", 1}}},
        {"mps", {{"type", "boolean"}}},
        {"policy",
         {{"type", "string"},
          {"pattern", "^(pack|exclusive|fixed:[0-9]+)$"},
          {"examples", Json::array({"pack", "exclusive", "fixed:2"})}}},
        {"slurm", slurm()},
        {"setup", one_or_list(text_schema())},
        {"datasets", {{"type", "object"}, {"additionalProperties", dataset}}},
        {"defaults", mapping(any_job_, Form::value, "")},
        {"jobs", list_of(entry())},
    };
    Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"},
                {"title", "packrun manifest"},
                {"required", Json::array({"jobs"})}};
    schema.update(closed(described(kTopHeadings, shapes)));
    schema["definitions"] = definitions_;
    return schema;
  }

 private:
  static Json slurm() {
    Json options = Json::object();
    for (std::string name : sbatch_option_names()) {
      options[name] = true;
      std::ranges::replace(name, '-', '_');
      options[name] = true;
    }
    Json schema = closed(std::move(options));
    schema["patternProperties"]["^--"] = true;
    return schema;
  }

  static Json from() {
    const Json names = one_or_list(text_schema());
    Json best = closed(described(kFromHeadings, {{"job", names},
                                                 {"resume", {{"type", "boolean"}}},
                                                 {"best", text_schema()},
                                                 {"mean_over", names},
                                                 {"across", names}}));
    best["anyOf"] = Json::array({{{"required", Json::array({"job", "best"})}},
                                 {{"required", Json::array({"job", "resume"})}}});
    return any_of({names, best});
  }

  Json entry() {
    Json schema = mapping(any_job_, Form::value, "");
    schema["properties"].update(described(kEntryHeadings, {{"name", text_schema()},
                                                           {"sweep", sweep()},
                                                           {"from", from()},
                                                           {"after", one_or_list(text_schema())}}));
    return schema;
  }

  Json sweep() {
    const Json axes = mapping(any_job_, Form::axis, "");
    Json random = mapping(any_job_, Form::draw, "");
    Json& keys = random["properties"];
    keys["samples"] = number_schema(ValueType::integer);
    keys["samples"].update({{"minimum", 1}, {"description", "how many points to draw"}});
    keys["seed"] = any_of({number_schema(ValueType::integer), keys["seed"]});
    keys["seed"]["description"] = "seeds the draws; with a distribution, it is the jobs' own seed";
    random["required"] = Json::array({"samples"});
    Json search = random;
    const Json names = one_or_list(text_schema());
    search["properties"].update(
        described(kSearchHeadings, {{"samples", keys["samples"]},
                                    {"metric", text_schema()},
                                    {"sampler", choice_schema(sampler_names())},
                                    {"parallel", keys["samples"]},
                                    {"seed", keys["seed"]},
                                    {"mean_over", names},
                                    {"across", names}}));
    return closed(
        described(kSweepHeadings, {{"grid", axes},
                                   {"zip", one_or_list(axes)},
                                   {"random", random},
                                   {"search", search},
                                   {"exclude", one_or_list(mapping(any_job_, Form::value, ""))}}));
  }

  /// The keys within `group`, or all, each nested or written with its dots.
  Json mapping(const Scope& scope, Form form, const std::string& group) {
    Json properties = Json::object();
    for (const auto& [name, rows] : scope.rows) {
      if (group.empty() || is_within(name, group)) {
        properties[name.substr(group.empty() ? 0 : group.size() + 1)] = refer(scope, form, name);
      }
    }
    Json schema = closed(properties);
    for (const auto& [name, value] : properties.items()) {
      if (name.ends_with('*')) {
        schema["properties"].erase(name);
        schema["patternProperties"]["^" + name.substr(0, name.size() - 1) + "[^.]+$"] = value;
      }
    }
    if (group.empty()) {
      schema["patternProperties"]["^(model|dataset|loss)\\."] = true;
      schema["patternProperties"]["^(params|env|tags)\\."] = true;
      // Any of these may be an argument of an object that another layer names.
      schema["patternProperties"]["^(optimizer|schedule)\\."] = true;
    }
    schema["additionalProperties"] = (scope.plugin.empty() && belongs_to_plugin(group)) ||
                                     group == "params" || group == "env" || group == "tags";
    return schema;
  }

  /// A mapping that names a known plugin has that one's parameters, and no others.
  Json plugins_mapping(const std::string& group) {
    Json schema = mapping(any_job_, Form::value, group);
    for (const Scope& scope : plugins_[group]) {
      schema["allOf"].push_back({{"if",
                                  {{"properties", {{"plugin", {{"const", scope.plugin}}}}},
                                   {"required", Json::array({"plugin"})}}},
                                 {"then", mapping(scope, Form::value, group)}});
    }
    return schema;
  }

  Json refer(const Scope& scope, Form form, const std::string& name) {
    // Numbered, since a plugin's names may hold anything and this becomes part of a URI.
    const auto [known, is_new] = numbers_.try_emplace({&scope, form, name}, numbers_.size());
    const std::string number = std::to_string(known->second);
    if (is_new) {
      Json schema = define(scope, form, name);
      if (const std::string help = help_on(rows_of(scope, name)); !help.empty()) {
        schema["description"] = help;
      }
      definitions_[number] = std::move(schema);
    }
    return {{"$ref", "#/definitions/" + number}};
  }

  /// For a group that may be written as one word, the rows of the key that the word sets.
  static const std::vector<JobKey>& rows_of(const Scope& scope, const std::string& name) {
    const std::vector<JobKey>& rows = scope.rows.at(name);
    return rows.empty() ? scope.rows.at(spelt_out(name)) : rows;
  }

  Json define(const Scope& scope, Form form, const std::string& name) {
    const bool is_parameter = belongs_to_plugin(name) && find_job_key(spelt_out(name)) == nullptr;
    if (is_parameter && scope.plugin.empty()) {
      return Json::object();  // another plugin may have a parameter of this name
    }
    std::vector<Json> ways = form == Form::value  ? values(scope, name)
                             : form == Form::axis ? axes(scope, name)
                                                  : draws(scope, name);
    if (scope.is_group(name)) {
      ways.push_back(form == Form::value && plugins_.contains(name) ? plugins_mapping(name)
                                                                    : mapping(scope, form, name));
    }
    if (form == Form::value && std::ranges::count(kPythonGroups, name) > 0) {
      ways.push_back(python_object());
    } else if (form == Form::value && name == "schedule.every") {
      ways.push_back(value_schema(python_schedule_interval()));
    }
    return any_of(ways);
  }

  std::vector<Json> values(const Scope& scope, const std::string& name) {
    std::vector<Json> ways;
    for (const JobKey& key : rows_of(scope, name)) {
      ways.push_back(value_schema(key));
    }
    if (const std::string group = name.substr(0, name.find('.'));
        plugins_.contains(group) && spelt_out(name) == spelt_out(group)) {
      for (const Scope& plugin : plugins_[group]) {
        ways.front()["examples"].push_back(plugin.plugin);
      }
    }
    return ways;
  }

  std::vector<Json> axes(const Scope& scope, const std::string& name) {
    const Json value = refer(scope, Form::value, name);
    Json range = pair_of(ValueType::integer);
    range["maxItems"] = 3;  // with a step
    return {list_of(value), with_only("range", range), with_only("glob", text_schema()), value};
  }

  std::vector<Json> draws(const Scope& scope, const std::string& name) {
    std::vector<Json> ways;
    for (const std::string& distribution : distribution_names()) {
      const ValueType type =
          distribution.ends_with("integer") ? ValueType::integer : ValueType::real;
      ways.push_back(with_only(
          distribution, distribution == "choice" ? refer(scope, Form::axis, name) : pair_of(type)));
    }
    return ways;
  }

  Scope any_job_;
  std::map<std::string, std::vector<Scope>> plugins_;  ///< by "model" and "dataset"
  std::map<std::tuple<const Scope*, Form, std::string>, size_t> numbers_;
  Json definitions_;
};

}  // namespace
}  // namespace packrun::manifest

namespace packrun {

std::string manifest_json_schema(const std::map<std::string, PluginDescription>& plugins) {
  return manifest::SchemaWriter(plugins).write().dump(1, ' ', false,
                                                      manifest::Json::error_handler_t::replace);
}

}  // namespace packrun
