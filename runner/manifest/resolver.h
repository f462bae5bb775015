// From stacks of assignments to the settings of jobs.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "runner/manifest/outline.h"
#include "runner/manifest/plugin_catalog.h"
#include "runner/manifest/schema.h"
#include "runner/protocol/job.h"

namespace packrun::manifest {

/// A key need not apply to every job that it reaches: a momentum in "defaults" is for the jobs
/// that use SGD. It is a mistake only if it applies to none, which takes a look at all jobs before
/// the first is made.
class Resolver {
 public:
  /// Takes that look, and reports the keys that apply to nothing.
  Resolver(const ManifestRequest& request, const Outline& outline, const PathResolver& paths,
           Reporter& reporter);

  /// One point of an entry, with its settings over its schema's defaults. Nothing if it is
  /// excluded or has errors, which are reported. `parent` is null unless the entry has `from`.
  std::optional<Job> resolve(const Entry& entry, size_t point, const Job* parent);

  /// Whether it has dropped a job so far.
  bool has_used(const Exclusion& exclusion) const { return used_exclusions_.contains(&exclusion); }

 private:
  /// What is known of one assignment.
  struct State {
    bool accepted = false;
    const Schema* rejected_by = nullptr;
    std::optional<std::string> meant;  ///< set if it was reported: the key that it fails to set
    const Plugin* plugin = nullptr;
    /// Its value as each key that it was read as; nothing where that gave an error.
    std::map<const JobKey*, std::optional<Value>> readings;
  };
  struct Draft;

  // In resolver_survey.cpp.
  void survey_entry(const Entry& entry, const Choices::Plugins& inherited,
                    std::set<Choices::Plugins>& used);
  const Schema& survey(const Stack& stack, const Choices::Plugins& inherited, bool is_whole_job);
  void survey(const Assignment& assignment, const Schema& schema, bool is_whole_job);
  void report_rejected();

  /// A plugin that the stack does not name is the `inherited` one.
  const Schema& schema_of(const Stack& stack, const Choices::Plugins& inherited);
  const std::optional<Value>& read(const Assignment& assignment, const JobKey& key);
  std::optional<Value> convert(const Node& node, const JobKey& key);
  std::optional<Value> value_at(const Assignment& assignment, const JobKey& key, size_t point);

  void apply(const Assignment& assignment, Draft& draft);
  Settings settings_of(Draft& draft, size_t point);
  void descend(const Job& parent, Draft& draft, Settings& settings);
  bool is_excluded(const Entry& entry, const Settings& settings, const Schema& schema);

  const Outline& outline_;
  const PathResolver& paths_;
  Reporter& reporter_;
  PluginCatalog plugins_;
  std::map<Choices, Schema> schemas_;
  std::unordered_map<const Assignment*, State> states_;
  std::set<const Exclusion*> used_exclusions_;
};

}  // namespace packrun::manifest
