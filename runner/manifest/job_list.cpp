#include "runner/manifest/job_list.h"

#include <fmt/format.h>

#include <numeric>
#include <unordered_map>
#include <utility>

#include "runner/manifest/lineage.h"
#include "runner/manifest/wording.h"

namespace packrun::manifest {
namespace {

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

Mistake repetition(const Entry& entry, const Entry& original, size_t count) {
  const std::string where = &entry == &original ? "its sweep"
                                                : fmt::format("{} ({})", in_quotes(original.name),
                                                              describe(original.place));
  return {entry.place,
          fmt::format("{} {} of {} {} the same as an earlier one of {}, and will run only once",
                      count, count == 1 ? "job" : "jobs", in_quotes(entry.name),
                      count == 1 ? "is" : "are", where),
          "name, device, share and save do not make jobs differ; to repeat a job, vary its seed"};
}

class Lister {
 public:
  Lister(const Outline& outline, Resolver& resolver, Reporter& reporter)
      : outline_(outline), resolver_(resolver), reporter_(reporter) {}

  JobList list() {
    for (const Entry& entry : outline_.entries) {
      // An entry of one job borrows the base before it, which keeps a long generated list small.
      if (entry.sweep.size() > 1 || !entry.from.empty()) {
        base_.reset();
      }
      const size_t first = list_.jobs.size();
      if (entry.from.empty()) {
        add_points(entry, std::nullopt);
      }
      for (const Link& link : entry.from) {
        for (const size_t parent : jobs_of(link)) {
          add_children(entry, link, parent);
        }
      }
      for (const Link& link : entry.after) {
        list_.dependencies.push_back({link.name, jobs_of(link), added_since(first)});
      }
      for (const auto& [original, count] : std::exchange(repeats_, {})) {
        reporter_.warning(repetition(entry, *original, count));
      }
    }
    // An error may have kept jobs from being made.
    if (!reporter_.has_errors()) {
      check_exclusions();
    }
    return std::move(list_);
  }

 private:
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

  void add_children(const Entry& entry, const Link& link, size_t parent) {
    Settings& settings = list_.jobs[parent].settings;
    if (settings.get<std::string>("task") != "train") {
      reporter_.error(
          {link.place,
           "'from' needs jobs that train, but " + in_quotes(link.name) + " has task: eval",
           "to wait for it, write 'after'; for its weights, name the entry or the "
           "file that it has them from"});
      return;
    }
    if (settings.get<std::string>("save.weights") == "none") {
      settings.set("save.weights", {"last"});
    }
    const size_t first = list_.jobs.size();
    add_points(entry, parent);
    list_.dependencies.push_back({link.name, {parent}, added_since(first), /*needs_weights=*/true});
  }

  void add_points(const Entry& entry, std::optional<size_t> parent) {
    for (size_t point = 0; point < entry.sweep.size(); ++point) {
      std::optional<Job> job =
          resolver_.resolve(entry, point, parent ? &list_.jobs[*parent] : nullptr);
      if (!job) {
        continue;
      }
      if (parent) {
        const auto& [origin, origins_point] = list_.origins[*parent];
        show_parent(list_.jobs[*parent], outline_.stack(*origin, origins_point), job->settings);
      }
      if (!entry.after.empty()) {
        Value::List names;
        for (const Link& link : entry.after) {
          names.push_back({link.name});
        }
        job->settings.set("after", {std::move(names)});
      }
      add(std::move(*job), entry, point);
    }
  }

  void add(Job job, const Entry& entry, size_t point) {
    const auto [known, is_new] = index_by_id_.try_emplace(job.id, list_.jobs.size());
    members_[&entry].push_back(known->second);
    if (is_new) {
      job.settings = (base_ ? *base_ : base_.emplace(job.settings)).rebase(job.settings);
      list_.jobs.push_back(std::move(job));
      list_.origins.push_back({&entry, point});
    } else if (merge_saves(job.settings, list_.jobs[known->second].settings)) {
      ++repeats_[list_.origins[known->second].entry];
    } else {
      reporter_.error({locate(outline_.stack(entry, point), "save.weights").value_or(entry.place),
                       "the same job is asked to save both its last and its best weights",
                       "a job keeps one weights file, by default the last for 'from': choose one"});
    }
  }

  void check_exclusions() {
    for (const Entry& entry : outline_.entries) {
      const std::vector<Exclusion>& exclusions = entry.sweep.exclusions();
      if (!exclusions.empty() && members_[&entry].empty()) {
        reporter_.error({exclusions.front().place,
                         "'sweep.exclude' leaves " + in_quotes(entry.name) + " with no job",
                         "a job is dropped if it has all the values of any one item"});
        return;  // its children have none either
      }
      for (const Exclusion& exclusion : exclusions) {
        if (!resolver_.has_used(exclusion)) {
          reporter_.warning({exclusion.place, "this item of 'sweep.exclude' matches no job",
                             "a job is dropped only if it has all of the item's values"});
        }
      }
    }
  }

  const Outline& outline_;
  Resolver& resolver_;
  Reporter& reporter_;
  JobList list_;
  std::unordered_map<std::string, size_t> index_by_id_;
  std::map<const Entry*, std::vector<size_t>> members_;
  std::map<const Entry*, size_t> repeats_;  ///< by the entry that had them first
  std::optional<SharedBase> base_;
};

}  // namespace

JobList list_jobs(const Outline& outline, Resolver& resolver, Reporter& reporter) {
  return Lister(outline, resolver, reporter).list();
}

}  // namespace packrun::manifest
