// Drawing up a contest, and what can be wrong with its candidates.
#pragma once

#include <vector>

#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/expansion/selections.h"

namespace packrun::manifest {

/// A job that another may be made from. An open job gives one for each variant.
struct Source {
  size_t place = 0;
  const Job* job = nullptr;
};

/// Fills in the contest's groups, and takes the keys of `mean_over` out of its `tuned_keys`.
/// Returns the first source of each group, or none after an error.
std::vector<Source> form_groups(const Best& best, const std::vector<Source>& candidates,
                                Resolver& resolver, DiagnosticSink& reporter, Selection& contest);

}  // namespace packrun::manifest
