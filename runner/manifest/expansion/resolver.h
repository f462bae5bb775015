// From stacks of assignments to the settings of jobs.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "runner/job/job.h"
#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/plugin_catalog.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

struct Draft;

/// A key need not apply to every job that it reaches: a momentum in "defaults" is for the jobs
/// that use SGD. It is an error only if it applies to none, which takes a look at all jobs before
/// the first is made.
class Resolver {
 public:
  /// Takes that look, and reports the keys that apply to nothing.
  Resolver(PluginCatalog plugins, const Outline& outline, const PathResolver& paths,
           DiagnosticSink& diagnostics);

  /// One point of an entry, with its settings over its schema's defaults. Nothing if it is
  /// excluded or has errors, which are reported. `parent` is null unless the entry has `from`;
  /// for a refit it is one of the winners, and `tuned_keys` are the selection's.
  std::optional<Job> resolve(const Entry& entry, size_t point, const Job* parent,
                             const std::set<std::string>& tuned_keys = {});

  /// Equal for the candidates that differ only in the keys of `mean_over`.
  std::string group_of(const Job& candidate, const Best& best);

  /// Whether it has dropped a job so far.
  bool has_used(const Exclusion& exclusion) const { return used_exclusions_.contains(&exclusion); }
  /// Once every entry has been resolved: those that no command mentions.
  void report_unused_params() const;

 private:
  struct ParameterUse {
    Place place;
    bool is_used = false;
  };

  /// What is known of one assignment.
  struct State {
    bool accepted = false;
    const ApplicableKeys* rejected_by = nullptr;
    std::optional<std::string> meant;  ///< set if it was reported: the key that it fails to set
    const Plugin* plugin = nullptr;
    /// Its value as each key that it was read as; nothing where that gave an error.
    std::map<const JobKey*, std::optional<Value>> readings;
  };

  void survey_entry(const Entry& entry, const Choices& inherited, std::set<Choices>& used);
  const ApplicableKeys& survey(const Stack& stack, const Choices& inherited, bool is_whole_job);
  void survey(const Assignment& assignment, const ApplicableKeys& schema, bool is_whole_job);
  void report_rejected();

  /// What the stack does not choose is `inherited`, or else the default.
  const ApplicableKeys& schema_of(const Stack& stack, const Choices& inherited);
  Choices choices_of(const Job& job);
  /// The part of a parent's choices that the entry's jobs start from.
  static Choices handed_down(Choices parents, const Entry& entry);
  const std::optional<Value>& read(const Assignment& assignment, const JobKey& key);
  std::optional<Value> convert(const Node& node, const JobKey& key);
  std::optional<Value> value_at(const Assignment& assignment, const JobKey& key, size_t point);

  void apply(const Assignment& assignment, Draft& draft);
  Settings settings_of(Draft& draft, size_t point);
  void descend(const Job& parent, Draft& draft, Settings& settings);
  void review_placeholders(const Draft& draft, Job& job);
  bool is_excluded(const Entry& entry, const Settings& settings, const ApplicableKeys& schema);

  const Outline& outline_;
  const PathResolver& paths_;
  DiagnosticSink& diagnostics_;
  PluginCatalog plugins_;
  std::map<Choices, ApplicableKeys> schemas_;
  std::unordered_map<const Assignment*, State> states_;
  std::set<const Exclusion*> used_exclusions_;
  /// By entry, which is empty for one that they share, and by key.
  std::map<std::pair<std::string, std::string>, ParameterUse> parameter_uses_;
};

}  // namespace packrun::manifest
