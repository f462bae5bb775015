#include "runner/manifest/expansion/job_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "runner/job/setting_views.h"
#include "runner/manifest/expansion/candidates.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/hash.h"

namespace packrun::manifest {
namespace {

// False if they ask for different weights: a job has one weights file.
bool merge_saves(const Settings& repeat, Settings& kept) {
  if (repeat.get<bool>("save.predictions")) {
    kept.set("save.predictions", {true});
  }
  const auto wanted = repeat.get_or<std::string>("save.weights", "none");
  if (wanted != "none" && kept.get<std::string>("save.weights") == "none") {
    kept.set("save.weights", {wanted});
  }
  return wanted == "none" || kept.get<std::string>("save.weights") == wanted;
}

ManifestError repetition(const Entry& entry, const Entry& original, size_t count) {
  const std::string where = &entry == &original ? "its sweep"
                                                : fmt::format("{} ({})", in_quotes(original.name),
                                                              describe(original.place));
  return {entry.place,
          fmt::format("{} {} of {} {} the same as an earlier one of {}, and will run only once",
                      count, count == 1 ? "job" : "jobs", in_quotes(entry.name),
                      count == 1 ? "is" : "are", where),
          "name, device, share and save do not make jobs differ; to repeat a job, vary its seed"};
}

/// Those that start with `prefix`, without it.
Settings::Entries common_settings(std::span<const Job> jobs, const std::string& prefix) {
  Settings::Entries common = jobs.front().settings.flatten(prefix);
  for (const Job& job : jobs.subspan(1)) {
    std::erase_if(common, [&](const auto& setting) {
      const Value* value = job.settings.find(prefix + setting.first);
      return value == nullptr || *value != setting.second;
    });
  }
  return common;
}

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
  Lister(const Outline& outline, const Resolver& resolver, JobMaker& maker,
         DiagnosticSink& diagnostics)
      : outline_(outline), resolver_(resolver), maker_(maker), diagnostics_(diagnostics) {}

  JobList list() {
    for (const Entry& entry : outline_.entries) {
      // An entry of one job borrows the base before it, which keeps a long generated list small.
      if (entry.sweep.size() > 1 || !entry.from.empty()) {
        base_.reset();
      }
      const size_t first = list_.jobs.size();
      if (entry.from.empty()) {
        add_points(entry, {});
      } else if (entry.best) {
        add_selection(entry);
      } else {
        for (const Link& link : entry.from) {
          for (const size_t parent : jobs_of(link)) {
            add_children(entry, link, parent);
          }
        }
      }
      for (const Link& link : entry.after) {
        list_.dependencies.push_back({link.name, jobs_of(link), added_since(first)});
      }
      for (const auto& [original, count] : std::exchange(repeats_, {})) {
        diagnostics_.warning(repetition(entry, *original, count));
      }
    }
    // An error may have kept jobs from being made.
    if (!diagnostics_.has_errors()) {
      check_exclusions();
    }

    for (auto& [index, deferred] : selections_.deferred) {
      list_.jobs[index] = deferred.examples.front();
      make_placeholder(deferred);
    }
    return std::move(list_);
  }

 private:
  /// A candidate of each group, with its index.
  using Winners = std::map<std::string, std::pair<size_t, Job>>;

  /// Ascending. A job that repeats one of another entry belongs to both.
  std::vector<size_t> jobs_of(const Link& link) {
    std::set<size_t> jobs;
    for (const Entry* entry : link.entries) {
      jobs.insert(members_[entry].begin(), members_[entry].end());
    }
    return {jobs.begin(), jobs.end()};
  }

  std::vector<size_t> added_since(size_t first) const {
    std::vector<size_t> jobs(list_.jobs.size() - first);
    std::iota(jobs.begin(), jobs.end(), first);
    return jobs;
  }

  DeferredJob* deferred_at(size_t index) {
    const auto found = selections_.deferred.find(index);
    return found != selections_.deferred.end() ? &found->second : nullptr;
  }

  /// The job itself, or the examples of a deferred one.
  std::span<Job> forms_of(size_t index) {
    DeferredJob* deferred = deferred_at(index);
    return deferred != nullptr ? std::span(deferred->examples) : std::span(&list_.jobs[index], 1);
  }

  const Job* parent_of(const Job& job) {
    const std::string id = parent_id(job.settings);
    const auto index = index_by_id_.find(id);
    return index != index_by_id_.end() ? &*std::ranges::find(forms_of(index->second), id, &Job::id)
                                       : nullptr;
  }

  bool check_trains(const Link& link, size_t parent) {
    const bool trains = forms_of(parent).front().settings.get<std::string>("task") == "train";
    if (!trains) {
      diagnostics_.error(
          {link.place,
           "'from' needs jobs that train, but " + in_quotes(link.name) + " has task: eval",
           "to wait for it, write 'after'; for its weights, name the entry or the "
           "file that it has them from"});
    }
    return trains;
  }

  /// Returns whether it is a plain job that would have saved no weights.
  bool make_parent(size_t index) {
    DeferredJob* deferred = deferred_at(index);
    if (deferred == nullptr) {
      return keep_weights(list_.jobs[index]);
    }
    deferred->is_parent = true;
    std::ranges::for_each(deferred->examples, keep_weights);
    return false;
  }

  void add_children(const Entry& entry, const Link& link, size_t parent) {
    if (!check_trains(link, parent)) {
      return;
    }
    make_parent(parent);
    selections_.saved_in_case.erase(parent);
    const size_t first = list_.jobs.size();
    if (DeferredJob* deferred = deferred_at(parent)) {
      std::vector<Source> sources;
      for (const Job& example : deferred->examples) {
        sources.push_back({parent, &example});
      }
      add_deferred(entry, sources, {.parent = parent}, deferred->children);
    } else {
      const Job job = list_.jobs[parent];  // a copy, since the list grows
      add_points(entry, {parent, &job});
    }
    list_.dependencies.push_back({link.name, {parent}, added_since(first), /*needs_weights=*/true});
  }

  void add_points(const Entry& entry, const Source& parent) {
    for (size_t point = 0; point < entry.sweep.size(); ++point) {
      if (std::optional<Job> job = maker_.make({&entry, point}, parent)) {
        add(std::move(*job), entry, point);
      }
    }
  }

  void add(Job job, const Entry& entry, size_t point) {
    const auto [known, is_new] = index_by_id_.try_emplace(job.id, list_.jobs.size());
    members_[&entry].push_back(known->second);
    if (is_new) {
      job.settings = (base_ ? *base_ : base_.emplace(job.settings)).rebase(job.settings);
      list_.jobs.push_back(std::move(job));
      maker_.origins.push_back({&entry, point});
    } else if (merge_saves(job.settings, list_.jobs[known->second].settings)) {
      ++repeats_[maker_.origins[known->second].entry];
      if (saves_weights(job.settings)) {
        selections_.saved_in_case.erase(known->second);
      }
    } else {
      diagnostics_.error(
          {locate(outline_.stack(entry, point), "save.weights").value_or(entry.place),
           "the same job is asked to save both its last and its best weights",
           "a job keeps one weights file, by default the last for 'from': choose one"});
    }
  }

  void add_selection(const Entry& entry) {
    Selection selection{.entry = &entry,
                        .goal = parse_metric_goal(entry.best->text),
                        .averages = entry.is_refit(),
                        .across = entry.best->across};
    for (const Link& link : entry.from) {
      selection.name += (selection.name.empty() ? "" : ", ") + link.name;
      for (const size_t index : jobs_of(link)) {
        if (check_trains(link, index)) {
          selection.awaited.insert(index);
        }
      }
    }
    if (entry.best->has_errors || selection.awaited.empty()) {
      return;
    }
    selection.candidates.assign(selection.awaited.begin(), selection.awaited.end());
    std::vector<Source> sources;
    for (const size_t index : selection.candidates) {
      enter_candidate(index, selection);
      for (const Job& job : forms_of(index)) {
        sources.push_back({index, &job});
      }
    }
    sources = pick_examples(form_groups(sources, maker_, diagnostics_, selection), outline_,
                            [this](const Job& job) { return parent_of(job); });
    const size_t number = selections_.all.size();
    complete_groups_before(selection);
    for (const Source& source : sources) {
      maker_.reserve_ids(selections_, number, source);
    }
    Selection& added = selections_.all.emplace_back(std::move(selection));
    add_deferred(entry, sources, {.selection = number}, added.jobs);
    list_.dependencies.push_back({.name = added.name,
                                  .earlier = {added.awaited.begin(), added.awaited.end()},
                                  .later = added.jobs,
                                  .ranks = true});
  }

  /// A refit's id depends on which earlier refits could have the same winner. Their examples do not
  /// tell, and the order in which winners become known must not.
  void complete_groups_before(Selection& later) {
    for (size_t number = 0; later.averages && number < selections_.all.size(); ++number) {
      Selection& earlier = selections_.all[number];
      if (!earlier.averages || earlier.entry->best->text != later.entry->best->text) {
        continue;
      }
      if (const std::optional<Winners>& winners = possible_winners(number)) {
        for (const auto& [group, winner] : *winners) {
          earlier.groups.insert(group);
        }
      } else {
        later.id_salt = later.name;
      }
    }
  }

  /// However the stages before it turn out. Nothing if they or it could make over kMaxJobs jobs.
  const std::optional<Winners>& possible_winners(size_t number) {
    const auto [known, is_new] = possible_winners_.try_emplace(number);
    if (!is_new) {
      return known->second;
    }
    const Selection& selection = selections_.all[number];
    Winners winners;
    std::set<size_t> stages;
    for (const size_t index : selection.candidates) {
      const DeferredJob* deferred = deferred_at(index);
      if (deferred == nullptr) {
        winners.try_emplace(maker_.group_of(selection, list_.jobs[index]), index,
                            list_.jobs[index]);
        continue;
      }
      while (!deferred->selection) {
        deferred = deferred_at(deferred->parent);
      }
      stages.insert(*deferred->selection);
    }
    for (const size_t stage : stages) {
      const std::optional<Winners>& sources = possible_winners(stage);
      if (!sources) {
        return known->second;
      }
      for (const auto& [group, source] : *sources) {
        const auto made = maker_.resolve(selections_, stage, source.first, source.second);
        if (made.size() * sources->size() > kMaxJobs ||
            winners.size() * selection.jobs.size() > kMaxJobs) {
          return known->second;
        }
        for (const auto& [index, job] : made) {
          if (std::ranges::binary_search(selection.candidates, index)) {
            winners.try_emplace(maker_.group_of(selection, job), index, job);
          }
        }
      }
    }
    return known->second = std::move(winners);
  }

  void enter_candidate(size_t index, Selection& selection) {
    for (const Assignment* each : maker_.stack_of(index)) {
      if (each->layer == Layer::sweep &&
          (each->dataset_definition.empty() || each->key() == "dataset")) {
        selection.tuned_keys.insert(each->key());
      }
    }
    if (selection.averages) {
      selection.saves[index] = common_settings(forms_of(index), "save.");
    } else if (make_parent(index)) {
      selections_.saved_in_case.insert(index);
    }
    // A refit may need the weights of a candidate's parent again, even if that one has finished.
    const DeferredJob* deferred = deferred_at(index);
    if (deferred == nullptr) {
      if (const std::string parent = parent_id(list_.jobs[index].settings); !parent.empty()) {
        selection.awaited.insert(index_by_id_.at(parent));
      }
    } else if (!deferred->selection) {
      selection.awaited.insert(deferred->parent);
    } else {
      const Selection& earlier = selections_.all[*deferred->selection];
      if (index == earlier.jobs.front()) {
        selection.awaited.insert(earlier.awaited.begin(), earlier.awaited.end());
      }
      // A second search carries on what the first has found.
      if (earlier.averages) {
        selection.tuned_keys.insert(earlier.tuned_keys.begin(), earlier.tuned_keys.end());
      }
    }
  }

  /// One for each point, with an example for each source. Their indices are added to `added`.
  void add_deferred(const Entry& entry, const std::vector<Source>& sources,
                    const DeferredJob& blank, std::vector<size_t>& added) {
    examples_ += sources.size() * entry.sweep.size();
    if (examples_ > kMaxJobs) {
      throw too_many_jobs(entry.place);
    }
    const Selection* selection = blank.selection ? &selections_.all[*blank.selection] : nullptr;
    for (size_t point = 0; point < entry.sweep.size(); ++point) {
      const size_t index = maker_.origins.size();
      DeferredJob deferred = blank;
      for (const Source& source : sources) {
        if (auto job = maker_.make_deferred(index, {&entry, point}, source, selection)) {
          index_by_id_[job->id] = index;
          deferred.examples.push_back(std::move(*job));
        }
      }
      if (!deferred.examples.empty()) {
        added.push_back(index);
        members_[&entry].push_back(index);
        selections_.deferred[index] = std::move(deferred);
        maker_.origins.push_back({&entry, point});
      }
    }
    list_.jobs.resize(maker_.origins.size());  // only now, since sources point into it
  }

  void make_placeholder(DeferredJob& deferred) const {
    Settings::Entries common = common_settings(deferred.examples, "");
    common.erase("parent");
    if (!deferred.selection) {
      common["parent"] = {selections_.deferred.at(deferred.parent).placeholder.id};
    }
    const Job& first = deferred.examples.front();
    // The word is part of ids that journals hold.
    deferred.placeholder = {stable_hash(first.id + " stand-in"), first.name,
                            Settings(std::move(common))};
  }

  void check_exclusions() {
    for (const Entry& entry : outline_.entries) {
      const std::vector<Exclusion>& exclusions = entry.sweep.exclusions();
      if (!exclusions.empty() && members_[&entry].empty()) {
        diagnostics_.error({exclusions.front().place,
                            "'sweep.exclude' leaves " + in_quotes(entry.name) + " with no job",
                            "a job is dropped if it has all the values of any one item"});
        return;  // its children have none either
      }
      for (const Exclusion& exclusion : exclusions) {
        if (!resolver_.has_used(exclusion)) {
          diagnostics_.warning({exclusion.place, "this item of 'sweep.exclude' matches no job",
                                "a job is dropped only if it has all of the item's values"});
        }
      }
    }
  }

  const Outline& outline_;
  const Resolver& resolver_;
  JobMaker& maker_;
  DiagnosticSink& diagnostics_;
  JobList list_;
  Selections& selections_ = list_.selections;
  std::unordered_map<std::string, size_t> index_by_id_;  ///< also by the ids of examples
  std::map<const Entry*, std::vector<size_t>> members_;
  std::map<const Entry*, size_t> repeats_;  ///< by the entry that had them first
  std::optional<SharedBase> base_;
  std::map<size_t, std::optional<Winners>> possible_winners_;  ///< by selection
  size_t examples_ = 0;
};

}  // namespace

JobList list_jobs(const Outline& outline, const Resolver& resolver, JobMaker& maker,
                  DiagnosticSink& diagnostics) {
  return Lister(outline, resolver, maker, diagnostics).list();
}

}  // namespace packrun::manifest
