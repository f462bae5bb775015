// The keys of a command: its words, and `params` and `env`, whose names are the user's.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/job_keys.h"
#include "runner/job/setting_issue.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// For a key within `params` or `env`; else null. It stays where it is.
const JobKey* find_named_key(std::string_view key);

// These two throw ManifestError.
Value read_command(const Node& node);
/// A number or a truth value if it is written as one, a list, or else text.
Value read_param(const Node& node, const std::string& key);

/// The placeholders that the job uses. What is wrong with them is added to `issues`.
std::set<std::string> used_placeholders(const Settings& settings,
                                        std::vector<SettingIssue>& issues);

}  // namespace packrun::manifest
