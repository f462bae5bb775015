// What is behind list_jobs().
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runner/manifest/expansion/candidates.h"
#include "runner/manifest/expansion/job_list.h"

namespace packrun::manifest {

/// Stores settings as their differences from those of one job.
class SharedBase {
 public:
  explicit SharedBase(const Settings& first)
      : first_(first), entries_(std::make_shared<const Settings::Entries>(first.flatten())) {}

  Settings rebase(const Settings& settings) const {
    Settings result({}, entries_);
    const auto compare = [&](const Settings::Entries& candidates) {
      for (const auto& [key, unused] : candidates) {
        const Value* value = settings.find(key);
        const Value* shared = first_.find(key);
        if (value != shared && (value == nullptr || shared == nullptr || *value != *shared)) {
          result.set(key, value != nullptr ? *value : Value{});
        }
      }
    };
    compare(settings.own());
    compare(first_.own());
    if (settings.base() != first_.base()) {
      compare(*settings.base());
      compare(*first_.base());
    }
    return result;
  }

 private:
  Settings first_;
  std::shared_ptr<const Settings::Entries> entries_;
};

class Lister {
 public:
  Lister(const Outline& outline, Resolver& resolver, DiagnosticSink& reporter)
      : outline_(outline), resolver_(resolver), reporter_(reporter) {}

  JobList list();

 private:
  /// Ascending. A job that repeats one of another entry belongs to both.
  std::vector<size_t> jobs_of(const Link& link);
  std::vector<size_t> added_since(size_t first) const;
  /// The job at that place, or each variant of it.
  std::vector<Job*> forms_of(size_t place);
  Stack stack_of(size_t place) const;
  bool check_trains(const Link& link, size_t parent);
  /// Returns whether it would have saved none.
  bool keep_weights(size_t parent);
  void add_children(const Entry& entry, const Link& link, size_t parent);
  void add_points(const Entry& entry, std::optional<size_t> parent);
  std::optional<Job> make(const Entry& entry, size_t point, const Source& parent,
                          const Selection* contest = nullptr);
  void share_base(Job& job);
  void add(Job job, const Entry& entry, size_t point);
  void check_exclusions();

  // In job_list_contests.cpp.
  void add_contest(const Entry& entry);
  void note_swept_keys(size_t place, std::set<std::string>& keys) const;
  /// One for each point, with a variant for each source.
  void add_open_jobs(const Entry& entry, const std::vector<Source>& sources,
                     const DeferredJob& blank);
  /// Two open jobs may be alike for one winner and not for another, so they are never merged.
  std::string unused_id(std::string id);
  void make_stand_in(DeferredJob& open);

  const Outline& outline_;
  Resolver& resolver_;
  DiagnosticSink& reporter_;
  JobList list_;
  Selections& contests_ = list_.contests;
  std::unordered_set<std::string> open_ids_;  ///< of variants and stand-ins
  std::unordered_map<std::string, size_t> index_by_id_;
  std::map<const Entry*, std::vector<size_t>> members_;
  std::map<const Entry*, size_t> repeats_;  ///< by the entry that had them first
  std::optional<SharedBase> base_;
};

}  // namespace packrun::manifest
