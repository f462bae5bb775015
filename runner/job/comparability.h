// When two jobs' values of a metric can be compared.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/settings.h"

namespace packrun {

using SettingTexts = std::map<std::string, std::string, std::less<>>;

/// The settings that decide what a job's metric measures: the samples that are scored, the scale of
/// the target, and the loss. Only jobs with equal bases are alike.
using MetricBasis = SettingTexts;

/// Whether the key is part of any metric's basis.
bool affects_a_basis(std::string_view key);

/// The settings for which that holds.
SettingTexts basis_settings(const Settings& settings);

/// A dataset plugin's own key counts, unless it is known only to prepare the inputs.
MetricBasis basis_of(const SettingTexts& settings, std::string_view metric);

/// The keys in which competing groups of jobs are unlike. A group holds places in `bases`: a
/// mean over five folds is like another over the same five.
std::vector<std::string> unlike_keys(const std::vector<MetricBasis>& bases,
                                     const std::set<std::set<size_t>>& groups);

/// What to say beside a ranking of jobs that are unlike in those keys. Empty if there are none.
std::string unlike_remark(const std::vector<std::string>& keys, std::string_view metric);

}  // namespace packrun
