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

// How many jobs may be made to try every winner. Past that, a fault that only an untried winner has
// is found when it has won.
constexpr size_t kMostTriedForms = 2000;

// False if they ask for different weights: a job has one weights file.
bool merge_saves(const Settings& repeat, Settings& kept) {
  if (repeat.get_or("save.predictions", false)) {
    kept.set("save.predictions", {true});
  }
  const auto wanted = repeat.get_or<std::string>("save.weights", "none");
  if (wanted != "none" && (!saves_weights(kept) || !saves_only_trained(repeat))) {
    kept.set("save.only", saves_only_trained(repeat) ? repeat.at("save.only") : Value{});
  }
  if (wanted != "none" && kept.get<std::string>("save.weights") == "none") {
    kept.set("save.weights", {wanted});
  }
  return wanted == "none" || kept.get<std::string>("save.weights") == wanted;
}

ManifestError repetition(const Entry& entry, const Entry& original, size_t count) {
  const std::string where = &entry == &original ? "its sweep"
                                                : fmt::format("{} ({})", in_quotes(original.name),
                                                              describe(original.place));
  return {
      entry.place,
      fmt::format("{} {} of {} {} the same as an earlier one of {}, and will run only once", count,
                  count == 1 ? "job" : "jobs", in_quotes(entry.name), count == 1 ? "is" : "are",
                  where),
      "name, tags, device, share and save do not make jobs differ; to repeat a job, vary its seed"};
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
      const size_t first_search = selections_.searches.size();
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
      if (const auto own = std::span(selections_.searches).subspan(first_search); own.size() > 1) {
        for (int64_t series = 0; Search & search : own) {
          search.series = series++;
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
      resolver_.report_unused_params();
      try_every_winner();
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
    const bool trains = forms_of(parent).front().settings.get<std::string>("task") != "eval";
    if (!trains) {
      diagnostics_.error(
          {link.place,
           "'from' needs jobs that train, but " + in_quotes(link.name) + " has task: eval",
           "to wait for it, write 'after'; for its weights, name the entry or the "
           "file that it has them from"});
    }
    return trains;
  }

  /// Returns whether it is a plain job or a sample, and would have saved no weights.
  bool make_parent(size_t index) {
    DeferredJob* deferred = deferred_at(index);
    if (deferred == nullptr) {
      return keep_weights(list_.jobs[index]);
    }
    deferred->is_parent = true;
    bool saved_none = true;
    for (Job& example : deferred->examples) {
      saved_none = keep_weights(example) && saved_none;
    }
    return saved_none && deferred->search;
  }

  /// Likewise for its state.
  bool make_resumable(size_t index) {
    DeferredJob* deferred = deferred_at(index);
    if (deferred == nullptr) {
      return keep_state(list_.jobs[index]);
    }
    deferred->is_resumed = true;
    bool saved_none = true;
    for (Job& example : deferred->examples) {
      saved_none = keep_state(example) && saved_none;
    }
    return saved_none && deferred->search;
  }

  void add_children(const Entry& entry, const Link& link, size_t parent) {
    if (!check_trains(link, parent)) {
      return;
    }
    make_parent(parent);
    selections_.saved_in_case.erase(parent);
    if (entry.resumes) {
      make_resumable(parent);
      selections_.state_in_case.erase(parent);
    }
    const size_t first = list_.jobs.size();
    if (DeferredJob* deferred = deferred_at(parent)) {
      std::vector<Source> sources;
      for (const Job& example : deferred->examples) {
        sources.push_back({parent, &example});
      }
      add_deferred(entry, sources, {.parent = parent}, deferred->children,
                   deferred->first_winners_examples);
    } else {
      const Job job = list_.jobs[parent];  // a copy, since the list grows
      add_points(entry, {parent, &job});
    }
    list_.dependencies.push_back({link.name, {parent}, added_since(first), /*needs_weights=*/true});
  }

  void add_points(const Entry& entry, const Source& parent) {
    if (entry.sweep.search() != nullptr) {
      std::vector<size_t> added;
      add_deferred(entry, {parent},
                   {.parent = parent.job != nullptr ? std::optional(parent.index) : std::nullopt},
                   added);
      return;
    }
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
    const bool ranks_commands = std::ranges::all_of(selection.awaited, [&](size_t index) {
      return forms_of(index).front().settings.has("command");
    });
    if (!diagnostics_.attempt([&] { check_ranked_metric(*entry.best, ranks_commands); })) {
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

  /// However the stages before it turn out. Nothing if they or it could make over kMaxJobs jobs,
  /// or one is a search.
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
      while (!deferred->selection && !deferred->search) {
        deferred = deferred_at(deferred->parent.value());
      }
      if (deferred->search) {
        return known->second;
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

  /// Examples do not show where a winner's value coincides with another job's, so that groups merge
  /// or seeds repeat one experiment.
  void try_every_winner() {
    size_t tried = 0;
    for (size_t number = 0; number < selections_.all.size(); ++number) {
      const Selection& selection = selections_.all[number];
      std::vector<Source> sources;
      bool has_new_forms = false;
      for (const size_t index : selection.candidates) {
        DeferredJob* deferred = deferred_at(index);
        const bool has_all = deferred != nullptr && !deferred->every_form.empty();
        has_new_forms = has_new_forms || has_all;
        for (const Job& job : has_all ? std::span(deferred->every_form) : forms_of(index)) {
          sources.push_back({index, &job});
        }
      }
      const size_t known = selection.averages ? selection.groups.size() : sources.size();
      if (!has_new_forms && tried + known * selection.jobs.size() > kMostTriedForms) {
        continue;
      }
      sources = first_of_each_group(sources, maker_, diagnostics_, selection);
      if (tried + sources.size() * selection.jobs.size() > kMostTriedForms) {
        continue;
      }
      for (size_t place = 0; place < sources.size() && tried <= kMostTriedForms; ++place) {
        const Source& winner = sources[place];
        for (auto& [index, job] : maker_.resolve(selections_, number, winner.index, *winner.job)) {
          deferred_at(index)->every_form.push_back(std::move(job));
          ++tried;
        }
      }
    }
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
    if (selection.entry->resumes && make_resumable(index)) {
      selections_.state_in_case.insert(index);
    }
    // A refit may need the weights of a candidate's parent again, even if that one has finished.
    const DeferredJob* deferred = deferred_at(index);
    if (deferred == nullptr) {
      if (const std::string parent = parent_id(list_.jobs[index].settings); !parent.empty()) {
        selection.awaited.insert(index_by_id_.at(parent));
      }
    } else if (deferred->parent) {
      selection.awaited.insert(*deferred->parent);
    } else if (deferred->selection) {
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

  /// One for each point, with an example for each source and trial draw. Their indices are added to
  /// `added`.
  void add_deferred(const Entry& entry, const std::vector<Source>& sources,
                    const DeferredJob& blank, std::vector<size_t>& added,
                    size_t first_winners_sources = 1) {
    const SearchSpec* search = entry.sweep.search();
    const std::vector<Draw> draws =
        search != nullptr ? search->trial_draws() : std::vector<Draw>(1);
    examples_ += sources.size() * draws.size() * entry.sweep.size();
    if (examples_ > kMaxJobs) {
      throw too_many_jobs(entry.place);
    }
    const Selection* selection = blank.selection ? &selections_.all[*blank.selection] : nullptr;
    std::map<size_t, size_t> searches;  // by series
    for (size_t point = 0; point < entry.sweep.size(); ++point) {
      const size_t index = maker_.origins.size();
      DeferredJob deferred = blank;
      for (size_t place = 0; place < sources.size(); ++place) {
        for (const Draw& draw : draws) {
          if (auto job =
                  maker_.make_deferred(index, {&entry, point, draw}, sources[place], selection)) {
            index_by_id_[job->id] = index;
            deferred.examples.push_back(std::move(*job));
            deferred.first_winners_examples += place < first_winners_sources ? 1 : 0;
          }
        }
      }
      if (deferred.examples.empty()) {
        continue;
      }
      deferred.first_winners_examples = std::max<size_t>(deferred.first_winners_examples, 1);
      added.push_back(index);
      members_[&entry].push_back(index);
      selections_.deferred[index] = std::move(deferred);
      maker_.origins.push_back({&entry, point, draws.front()});
      if (search != nullptr) {
        const size_t series = entry.sweep.series_at(point);
        enter_sample(index,
                     searches.try_emplace(series, selections_.searches.size()).first->second);
      }
    }
    list_.jobs.resize(maker_.origins.size());  // only now, since sources point into it
  }

  void enter_sample(size_t index, size_t search) {
    const Sweep& sweep = maker_.origins[index].entry->sweep;
    if (search == selections_.searches.size()) {
      selections_.searches.emplace_back(Search{sweep.search()})
          .samples.resize(sweep.search()->samples);
    }
    std::vector<size_t>& jobs =
        selections_.searches[search].samples[sweep.sample_at(maker_.origins[index].point)];
    jobs.push_back(index);
    deferred_at(index)->search = search;
    if (forms_of(index).size() != forms_of(jobs.front()).size() && !diagnostics_.has_errors()) {
      diagnostics_.error(
          {sweep.search()->place,
           "'sweep.exclude' leaves some samples with fewer jobs than others, so "
           "their means cannot be compared",
           "exclude values of the searched keys, or of the averaged ones, not both"});
    }
  }

  void make_placeholder(DeferredJob& deferred) {
    Settings::Entries common = common_settings(deferred.examples, "");
    common.erase("parent");
    if (deferred.parent) {
      const DeferredJob* parent = deferred_at(*deferred.parent);
      common["parent"] = {parent != nullptr ? parent->placeholder.id
                                            : list_.jobs[*deferred.parent].id};
    }
    if (deferred.search) {
      if (const std::optional<int64_t> series = selections_.searches[*deferred.search].series) {
        common["search.series"] = {*series};
      }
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
        // Of a search, only a few draws have been tried.
        if (!resolver_.has_used(exclusion) && entry.sweep.search() == nullptr) {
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
