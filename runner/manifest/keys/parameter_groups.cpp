#include "runner/manifest/keys/parameter_groups.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

std::string read_parameter_group(const Node& node, const PathResolver& paths) {
  const Names known{"match", "lr", "weight_decay"};
  const Member* match = node.find("match");
  for (const Member& member : node.members) {
    if (std::ranges::count(known, member.key) == 0 && !member.key.starts_with("x-")) {
      throw ManifestError{member.place, "unknown key " + in_quotes(member.key) + " in a group",
                          suggest(member.key, known, "its keys are " + listed(known, "and"))};
    }
  }
  if (match == nullptr || items_of(match->value).empty()) {
    throw ManifestError{node.place, "an item of 'optimizer.groups' needs patterns under 'match'",
                        R"(write groups: [{match: ["*.bias"], weight_decay: 0}])"};
  }
  Value::List patterns;
  for (const NodePtr& item : items_of(match->value)) {
    patterns.push_back({read_text(*item, "match")});
  }
  std::string json = R"({"match":)" + canonical_json({std::move(patterns)});
  for (const std::string name : {"lr", "weight_decay"}) {
    if (const Member* rate = node.find(name)) {
      const Value value = read_value(*rate->value, *find_job_key("optimizer." + name), paths);
      json += fmt::format(R"(,"{}":{})", name, canonical_json(value));
    }
  }
  return json + "}";
}

}  // namespace

Value read_parameter_groups(const Node& node, const PathResolver& paths) {
  if (node.kind != Kind::list) {
    throw wrong_value(node, "optimizer.groups", kGroupsForm);
  }
  std::vector<std::string> groups;
  for (const NodePtr& item : node.items) {
    groups.push_back(read_parameter_group(*item, paths));
  }
  return groups.empty() ? Value{} : Value{fmt::format("[{}]", fmt::join(groups, ","))};
}

}  // namespace packrun::manifest
