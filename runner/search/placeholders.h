#pragma once

#include <map>
#include <set>
#include <string>

#include "runner/manifest/manifest.h"
#include "runner/record/run_store.h"
#include "runner/search/job_source.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// Puts the manifest's deferred jobs in their places, as winners and samples become known.
class Placeholders {
 public:
  /// A selection's outcome.
  struct Choice {
    size_t first = 0;  ///< the index of a winner
    Value::List ids;   ///< of all
    double score = 0;
    std::string reason;
  };

  /// It must outlive this.
  explicit Placeholders(const Manifest& manifest) : manifest_(manifest) {}

  /// Whether `job`, which stands at `index`, is a placeholder.
  bool is_open(size_t index, const Job& job) const;

  /// Hands in the selection's jobs, but for those that also wait for a sample.
  void choose(size_t selection, Choice choice, JobSink& sink);

  /// Whether the parent or the winner of a search's job is known.
  bool has_source(size_t index, const JobSink& sink) const;
  void draw(size_t index, const Value::List& values, JobSink& sink);

  /// Whether it has been skipped for the values that it was to have.
  bool is_dropped(size_t index) const { return dropped_.contains(index); }

  /// That job is to have those settings of `save`, if it is handed in before reopen_the_rest().
  void spare(const std::string& id, const Settings::Entries& unsaved) { spared_[id] = unsaved; }

  /// With its descendants.
  void exclude(size_t index);
  /// The jobs that are skipped only because `sweep.exclude` does not want them.
  const std::set<size_t>& excluded() const { return excluded_; }

  /// Gives those that are still open their rows back, where an earlier launch had resolved them.
  void reopen_the_rest(RunStore& store, const JobSink& sink);

 private:
  void hand_in(size_t index, std::map<size_t, Job>& made, JobSink& sink);

  const Manifest& manifest_;
  const Selections& selections_ = manifest_.selections;
  std::map<size_t, Choice> choices_;  ///< by selection
  std::map<std::string, Settings::Entries> spared_;
  std::set<size_t> dropped_;
  std::set<size_t> excluded_;
};

/// The deferred jobs, by index, if the winners and the samples are again those that the record has.
/// The scanner is told what they read.
std::map<size_t, Job> jobs_as_last_resolved(const CheckedManifest& checked,
                                            const record::Record& record);

}  // namespace packrun
