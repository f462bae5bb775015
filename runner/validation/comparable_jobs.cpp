#include "runner/validation/comparable_jobs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "runner/job/job_keys.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/entries/search_spec.h"

namespace packrun {
namespace {

/// With the loss and the target that the job turned out to have, where it names none.
MetricBasis inspected_basis(const Job& job, const Inspection& inspection, std::string_view metric) {
  SettingTexts settings = basis_settings(job.settings);
  settings["loss"] = inspection.loss;
  if (!inspection.has_target) {
    settings["dataset.target"] = "input";
  }
  return basis_of(settings, metric);
}

/// Jobs whose means are ranked, by a name for each mean.
using Rivals = std::multimap<std::string, const Job*>;

/// Empty if a job could not be inspected, which is an error of its own.
std::vector<std::string> unlike_keys_in(const Rivals& rivals, const std::string& metric,
                                        const std::vector<std::string>& across,
                                        InspectionIndex& index) {
  std::map<MetricBasis, size_t> places;
  std::vector<MetricBasis> bases;
  std::map<std::string, std::set<size_t>> by_group;
  for (const auto& [group, job] : rivals) {
    const Inspection& inspection = *index.check(*job).value().inspection;
    if (std::ranges::any_of(inspection.issues, &SettingIssue::is_error)) {
      return {};
    }
    const auto [place, is_new] =
        places.try_emplace(inspected_basis(*job, inspection, metric), bases.size());
    if (is_new) {
      bases.push_back(place->first);
    }
    by_group[group].insert(place->second);
  }
  std::set<std::set<size_t>> groups;
  for (const auto& [name, members] : by_group) {
    groups.insert(members);
  }
  std::vector<std::string> keys = unlike_keys(bases, groups);
  std::erase_if(keys, [&](const std::string& key) {
    return std::ranges::any_of(
        across, [&](const std::string& stated) { return key == stated || is_within(key, stated); });
  });
  return keys;
}

std::string remedy_for(const std::vector<std::string>& keys, const std::string& metric,
                       std::string_view heading) {
  if (std::ranges::count(keys, "ignore_index") > 0) {
    return "give every job the same `ignore_index`";
  }
  if (!std::ranges::all_of(keys,
                           [](const std::string& key) { return is_within(key, "dataset"); })) {
    return fmt::format(
        "rank by a metric that means the same for all, such as {0}_accuracy, or {0}_rmse with "
        "`metrics: [rmse]`",
        metric.substr(0, metric.find('_')));
  }
  return fmt::format(
      "run every setting with each value, and rank their means with `mean_over: [{0}]`; if all "
      "are scored on the same samples and targets, state `across: [{0}]` in `{1}`",
      fmt::join(keys, ", "), heading);
}

void report_unlike(const std::vector<std::string>& keys, const std::string& name,
                   const std::string& metric, std::string_view heading, const SourceLocation& place,
                   Manifest& manifest) {
  if (!keys.empty()) {
    manifest.diagnostics.push_back(
        {Severity::error, place,
         fmt::format(
             "the jobs of `{}` cannot be ranked by `{}`: what it measures differs with `{}`", name,
             metric, fmt::join(keys, "`, `")),
         remedy_for(keys, metric, heading)});
  }
}

}  // namespace

MetricBasis asha_basis(const Job& job, const Inspection& inspection) {
  return inspected_basis(
      job, inspection,
      parse_metric_goal(job.settings.get<std::string>("early_stop.metric")).metric);
}

void check_selections(CheckedManifest& checked) {
  Manifest& manifest = checked.manifest;
  for (const Selection& selection : manifest.selections.all) {
    if (selection.jobs.empty()) {
      continue;
    }
    Rivals rivals;
    for (const size_t candidate : selection.candidates) {
      for (const Job& job : manifest.drawn_forms(candidate)) {
        rivals.emplace(manifest.group_of(selection, job), &job);
      }
    }
    const std::string& metric = selection.goal.metric;
    report_unlike(unlike_keys_in(rivals, metric, selection.across, *checked.index), selection.name,
                  metric, "from", manifest.locate(selection.jobs.front(), "from.best"), manifest);
  }
  for (const Search& search : manifest.selections.searches) {
    const std::vector<size_t>& jobs = search.samples.front();
    Rivals rivals;
    for (const size_t index : jobs) {
      for (size_t draw = 0; const Job& job : manifest.drawn_forms(index)) {
        rivals.emplace(std::to_string(draw++), &job);
      }
    }
    const std::string metric = parse_metric_goal(search.spec->metric).metric;
    report_unlike(unlike_keys_in(rivals, metric, search.spec->across, *checked.index),
                  manifest.jobs[jobs.front()].name, metric, "search",
                  manifest.locate(jobs.front(), "sweep.search.metric"), manifest);
  }
}

void check_cohorts(CheckedManifest& checked) {
  Manifest& manifest = checked.manifest;
  std::map<std::string, std::vector<size_t>> by_entry;
  for (size_t index = 0; index < manifest.jobs.size(); ++index) {
    if (EarlyStop(manifest.jobs[index].settings).method == EarlyStop::Method::asha) {
      by_entry[manifest.jobs[index].name].push_back(index);
    }
  }
  for (const auto& [name, jobs] : by_entry) {
    std::set<MetricBasis> seen;
    const auto is_alone = [&](size_t job) {
      return seen.insert(asha_basis(manifest.jobs[job], *checked.inspections[job])).second;
    };
    if (jobs.size() > 1 && std::ranges::all_of(jobs, is_alone)) {
      manifest.diagnostics.push_back(
          {Severity::warning, manifest.locate(jobs.front(), "early_stop"),
           fmt::format("ASHA will stop no job of `{}`: no two have the same data and loss", name),
           "sweep other keys for each value of those"});
    }
  }
}

}  // namespace packrun
