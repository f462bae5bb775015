// The candidates of a `from.best`: what can be wrong with them, and which stand for the others.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runner/manifest/expansion/job_maker.h"

namespace packrun::manifest {

/// The candidates whose mean is ranked, by Manifest::group_of().
using Groups = std::map<std::string, std::set<size_t>>;

/// Why their means cannot be compared; empty if they can.
std::string unequal_sizes(const Groups& groups, const Selection& selection);

/// Reports groups of unequal size.
std::vector<Source> first_of_each_group(const std::vector<Source>& candidates, JobMaker& maker,
                                        DiagnosticSink& diagnostics, const Selection& selection);

/// Fills in the selection's groups, and takes the keys of `mean_over` out of its `tuned_keys`.
/// Returns the first source of each group, or none after an error.
std::vector<Source> form_groups(const std::vector<Source>& candidates, JobMaker& maker,
                                DiagnosticSink& diagnostics, Selection& selection);

/// The first of each sort that validation can tell apart, in this stage or a later one; and enough
/// others that every key in which the candidates differ has two values.
std::vector<Source> pick_examples(const std::vector<Source>& candidates, const Outline& outline,
                                  const std::function<const Job*(const Job&)>& parent_of);

}  // namespace packrun::manifest
