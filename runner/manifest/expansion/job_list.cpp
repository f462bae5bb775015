#include "runner/manifest/expansion/job_list.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "runner/manifest/expansion/lineage.h"
#include "runner/manifest/expansion/lister.h"
#include "runner/manifest/yaml/wording.h"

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

}  // namespace

JobList Lister::list() {
  for (const Entry& entry : outline_.entries) {
    // An entry of one job borrows the base before it, which keeps a long generated list small.
    if (entry.sweep.size() > 1 || !entry.from.empty()) {
      base_.reset();
    }
    const size_t first = list_.jobs.size();
    if (entry.from.empty()) {
      add_points(entry, std::nullopt);
    } else if (entry.best) {
      add_contest(entry);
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
      reporter_.warning(repetition(entry, *original, count));
    }
  }
  // An error may have kept jobs from being made.
  if (!reporter_.has_errors()) {
    check_exclusions();
  }
  for (auto& [place, open] : contests_.open_jobs) {
    list_.jobs[place] = contests_.variants[open.first_variant];
    make_stand_in(open);
  }
  return std::move(list_);
}

std::vector<size_t> Lister::jobs_of(const Link& link) {
  std::set<size_t> jobs;
  for (const Entry* entry : link.entries) {
    jobs.insert(members_[entry].begin(), members_[entry].end());
  }
  return {jobs.begin(), jobs.end()};
}

std::vector<size_t> Lister::added_since(size_t first) const {
  std::vector<size_t> jobs(list_.jobs.size() - first);
  std::iota(jobs.begin(), jobs.end(), first);
  return jobs;
}

std::vector<Job*> Lister::forms_of(size_t place) {
  const auto open = contests_.open_jobs.find(place);
  if (open == contests_.open_jobs.end()) {
    return {&list_.jobs[place]};
  }
  std::vector<Job*> forms;
  for (size_t variant = 0; variant < open->second.variants.size(); ++variant) {
    forms.push_back(&contests_.variants[open->second.first_variant + variant]);
  }
  return forms;
}

Stack Lister::stack_of(size_t place) const {
  return outline_.stack(*list_.origins[place].entry, list_.origins[place].point);
}

bool Lister::check_trains(const Link& link, size_t parent) {
  const bool trains = forms_of(parent).front()->settings.get<std::string>("task") == "train";
  if (!trains) {
    reporter_.error(
        {link.place,
         "'from' needs jobs that train, but " + in_quotes(link.name) + " has task: eval",
         "to wait for it, write 'after'; for its weights, name the entry or the "
         "file that it has them from"});
  }
  return trains;
}

bool Lister::keep_weights(size_t parent) {
  bool is_new = false;
  for (Job* job : forms_of(parent)) {
    if (job->settings.get<std::string>("save.weights") == "none") {
      job->settings.set("save.weights", {"last"});
      is_new = true;
    }
  }
  return is_new;
}

void Lister::add_children(const Entry& entry, const Link& link, size_t parent) {
  if (!check_trains(link, parent)) {
    return;
  }
  keep_weights(parent);
  contests_.saved_in_case.erase(parent);
  const size_t first = list_.jobs.size();
  if (contests_.open_jobs.contains(parent)) {
    std::vector<Source> sources;
    for (const Job* variant : forms_of(parent)) {
      sources.push_back({parent, variant});
    }
    add_open_jobs(entry, sources, {.parent = parent});
  } else {
    add_points(entry, parent);
  }
  list_.dependencies.push_back({link.name, {parent}, added_since(first), /*needs_weights=*/true});
}

void Lister::add_points(const Entry& entry, std::optional<size_t> parent) {
  for (size_t point = 0; point < entry.sweep.size(); ++point) {
    const Source source = parent ? Source{*parent, &list_.jobs[*parent]} : Source();
    if (std::optional<Job> job = make(entry, point, source)) {
      add(std::move(*job), entry, point);
    }
  }
}

std::optional<Job> Lister::make(const Entry& entry, size_t point, const Source& parent,
                                const Selection* contest) {
  std::optional<Job> job = contest != nullptr
                               ? resolver_.resolve(entry, point, parent.job, contest->tuned_keys)
                               : resolver_.resolve(entry, point, parent.job);
  if (!job) {
    return job;
  }
  if (entry.is_refit()) {
    show_winner(*parent.job, job->settings);
  } else if (parent.job != nullptr) {
    show_parent(*parent.job, stack_of(parent.place), job->settings);
  }
  if (!entry.after.empty()) {
    Value::List names;
    for (const Link& link : entry.after) {
      names.push_back({link.name});
    }
    job->settings.set("after", {std::move(names)});
  }
  return job;
}

void Lister::share_base(Job& job) {
  job.settings = (base_ ? *base_ : base_.emplace(job.settings)).rebase(job.settings);
}

void Lister::add(Job job, const Entry& entry, size_t point) {
  const auto [known, is_new] = index_by_id_.try_emplace(job.id, list_.jobs.size());
  members_[&entry].push_back(known->second);
  if (is_new) {
    share_base(job);
    list_.jobs.push_back(std::move(job));
    list_.origins.push_back({&entry, point});
  } else if (merge_saves(job.settings, list_.jobs[known->second].settings)) {
    ++repeats_[list_.origins[known->second].entry];
    if (job.settings.get_or<std::string>("save.weights", "none") != "none") {
      contests_.saved_in_case.erase(known->second);
    }
  } else {
    reporter_.error({locate(outline_.stack(entry, point), "save.weights").value_or(entry.place),
                     "the same job is asked to save both its last and its best weights",
                     "a job keeps one weights file, by default the last for 'from': choose one"});
  }
}

void Lister::check_exclusions() {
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

JobList list_jobs(const Outline& outline, Resolver& resolver, DiagnosticSink& reporter) {
  return Lister(outline, resolver, reporter).list();
}

}  // namespace packrun::manifest
