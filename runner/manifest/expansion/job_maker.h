#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/expansion/selections.h"

namespace packrun::manifest {

struct Origin {
  const Entry* entry;
  size_t point;
  Draw draw;  ///< if the entry has a search
};

/// A job that another may be made from.
struct Source {
  size_t index = 0;
  const Job* job = nullptr;
  std::string group;  ///< for a refit
};

/// Returns whether the job would have saved none.
bool keep_weights(Job& job);
/// The same for the state that `from.resume` goes on from.
bool keep_state(Job& job);

/// Makes the job of one point of an entry: while the manifest is read, or for a deferred job
/// whenever its winner or its sample is known.
///
/// Two deferred jobs may be alike for one winner and not for another, so they are never merged.
/// Instead an id is hashed again for each earlier job that some winner would give it to.
class JobMaker {
 public:
  JobMaker(const Outline& outline, Resolver& resolver, DiagnosticSink& diagnostics)
      : outline_(outline), resolver_(resolver), diagnostics_(diagnostics) {}

  std::vector<Origin> origins;  ///< of each job that has been listed

  std::map<size_t, std::string> errors;  ///< for which a deferred job was last left out

  Stack stack_of(size_t index) const;

  /// Nothing if it is excluded or has errors.
  std::optional<Job> make(const Origin& origin, const Source& parent,
                          const Selection* selection = nullptr);
  /// The earlier jobs of its own selection or parent must have been made for that source, and the
  /// ids of earlier selections reserved.
  std::optional<Job> make_deferred(size_t index, const Origin& origin, const Source& source,
                                   const Selection* selection);
  void reserve_ids(const Selections& selections, size_t later_selection, const Source& source);

  // As in Manifest.
  std::string group_of(const Selection& selection, const Job& candidate);
  std::map<size_t, Job> resolve(const Selections& selections, size_t selection, size_t index,
                                Job winner);
  std::map<size_t, Job> resolve_sample(const Selections& selections, size_t index, Draw draw,
                                       const Source& source);

 private:
  std::map<size_t, Job> make_from_winner(const Selections& selections, size_t selection,
                                         const std::vector<size_t>& jobs, size_t index, Job winner);
  std::map<size_t, Job> make_with_descendants(const Selections& selections,
                                              const std::vector<size_t>& jobs, const Source& source,
                                              const Selection* selection);

  const Outline& outline_;
  Resolver& resolver_;
  DiagnosticSink& diagnostics_;
  std::unordered_map<std::string, size_t> owners_;     ///< of deferred jobs' ids
  std::set<std::pair<size_t, std::string>> reserved_;  ///< selections and groups
};

}  // namespace packrun::manifest
