// The candidates of a `from.best`: what can be wrong with them, and which stand for the others.
#pragma once

#include <functional>
#include <vector>

#include "runner/manifest/expansion/job_maker.h"

namespace packrun::manifest {

/// Fills in the selection's groups, and takes the keys of `mean_over` out of its `tuned_keys`.
/// Returns the first source of each group, or none after an error.
std::vector<Source> form_groups(const std::vector<Source>& candidates, JobMaker& maker,
                                DiagnosticSink& diagnostics, Selection& selection);

/// The first of each sort that validation can tell apart, in this stage or a later one; and enough
/// others that every key in which the candidates differ has two values.
std::vector<Source> pick_examples(const std::vector<Source>& candidates, const Outline& outline,
                                  const std::function<const Job*(const Job&)>& parent_of);

}  // namespace packrun::manifest
