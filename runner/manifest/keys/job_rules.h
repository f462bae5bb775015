// Rules that take more than one key, or more than a type, to state.
#pragma once

#include <string_view>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

/// Leaves out the rules that depend on one of `faulty_keys`, whose errors have been reported. An
/// empty key stands for all.
std::vector<SettingIssue> broken_rules(const Settings& settings, const ApplicableKeys& applicable,
                                       const std::vector<std::string_view>& faulty_keys);

}  // namespace packrun::manifest
