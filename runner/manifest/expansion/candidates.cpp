#include "runner/manifest/expansion/candidates.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/job/sharing_keys.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

bool varies_in(const std::vector<Source>& candidates, const std::string& key) {
  const auto part_of = [&](const Source& source) {
    Settings::Entries part = source.job->settings.flatten(key + ".");
    const Value* value = source.job->settings.find(key);
    part[""] = value != nullptr ? *value : Value{};
    return part;
  };
  const Settings::Entries first = part_of(candidates.front());
  return std::ranges::any_of(candidates,
                             [&](const Source& other) { return part_of(other) != first; });
}

const Entry* search_that_separates(const Best::Key& key, const Entry& refit) {
  for (const Link& link : refit.from) {
    for (const Entry* entry : link.entries) {
      if (entry->sweep.search() != nullptr && entry->sweep.separates(key)) {
        return entry;
      }
    }
  }
  return nullptr;
}

bool check_averaged_keys(const Best& best, const std::vector<Source>& candidates,
                         const Selection& selection, DiagnosticSink& diagnostics) {
  const Names swept(selection.tuned_keys.begin(), selection.tuned_keys.end());
  bool are_known = true;
  for (const Best::Key& key : best.mean_over) {
    if (const Entry* search = search_that_separates(key, *selection.entry)) {
      are_known = false;
      diagnostics.error(
          {key.place,
           fmt::format("'from.mean_over' has {}, but jobs of {} that differ in it have different "
                       "samples",
                       in_quotes(key.name), in_quotes(search->name)),
           "make it an axis of 'sweep.grid', and list it in 'sweep.search.mean_over'"});
      continue;
    }
    const auto is_meant = [&](const std::string& name) { return key.covers(name); };
    if (std::ranges::any_of(swept, is_meant) || varies_in(candidates, key.name)) {
      continue;
    }
    are_known = false;
    const auto ending = std::ranges::find_if(
        swept, [&](const std::string& name) { return name.ends_with("." + key.name); });
    const std::string otherwise =
        swept.empty() ? "sweep it there" : "it sweeps " + listed(swept, "and");
    diagnostics.error(
        {key.place,
         fmt::format("'from.mean_over' has {}, which {} does not sweep", in_quotes(key.name),
                     in_quotes(selection.name)),
         ending != swept.end() ? did_you_mean(*ending) : suggest(key.name, swept, otherwise)});
  }
  return are_known;
}

void check_group_sizes(const Best& best, const Groups& groups, const Selection& selection,
                       DiagnosticSink& diagnostics) {
  const Place place = best.mean_over.front().place;
  if (const std::string fault = unequal_sizes(groups, selection); !fault.empty()) {
    diagnostics.error(
        {place, fault, "give every setting the same values of the keys in 'mean_over'"});
  } else if (!groups.empty() && groups.begin()->second.size() == 1) {
    diagnostics.warning(
        {place,
         fmt::format("each mean is over one job: no two of {} differ only in the keys "
                     "of 'mean_over'",
                     in_quotes(selection.name)),
         "sweep them in a 'grid', or also list the keys that change with them"});
  }
}

/// All of a candidate that can make a job fail a check, if that job is made from it. No check looks
/// at the seed, or at more of a rate than whether it is zero.
std::string validation_key(const Settings& settings) {
  std::string text = inspection_key(settings);
  for (const auto& [key, value] : settings.flatten()) {
    if (key != "seed" && key != "parent" && key != "search.sample" && !is_within(key, "parent")) {
      text += key + '=' +
              canonical_json(value.is<double>() ? Value{value.as<double>() == 0} : value) + ';';
    }
  }
  return text;
}

std::set<std::string> keys_in_exclusions(const Outline& outline) {
  std::set<std::string> keys;
  for (const Entry& entry : outline.entries) {
    for (const Exclusion& exclusion : entry.sweep.exclusions()) {
      for (const Assignment& assignment : exclusion.values) {
        keys.insert(assignment.key());
      }
    }
  }
  return keys;
}

}  // namespace

std::string unequal_sizes(const Groups& groups, const Selection& selection) {
  size_t full = 0;
  for (const auto& [key, members] : groups) {
    full = std::max(full, members.size());
  }
  const auto smaller =
      std::ranges::count_if(groups, [&](const auto& group) { return group.second.size() < full; });
  return smaller == 0 ? ""
                      : fmt::format(
                            "{} of the {} settings of {} have fewer than the {} jobs that others "
                            "have, so their means cannot be compared",
                            smaller, groups.size(), in_quotes(selection.name), full);
}

std::vector<Source> first_of_each_group(const std::vector<Source>& candidates, JobMaker& maker,
                                        DiagnosticSink& diagnostics, const Selection& selection) {
  if (!selection.averages) {
    return candidates;
  }
  std::vector<Source> firsts;
  Groups groups;
  for (Source candidate : candidates) {
    candidate.group = maker.group_of(selection, *candidate.job);
    const auto [group, is_new] = groups.try_emplace(candidate.group);
    group->second.insert(candidate.index);
    if (is_new) {
      firsts.push_back(std::move(candidate));
    }
  }
  check_group_sizes(*selection.entry->best, groups, selection, diagnostics);
  return firsts;
}

std::vector<Source> form_groups(const std::vector<Source>& candidates, JobMaker& maker,
                                DiagnosticSink& diagnostics, Selection& selection) {
  const Best& best = *selection.entry->best;
  if (!check_averaged_keys(best, candidates, selection, diagnostics)) {
    return {};
  }
  std::erase_if(selection.tuned_keys, [&](const std::string& key) { return best.averages(key); });
  std::vector<Source> firsts = first_of_each_group(candidates, maker, diagnostics, selection);
  if (selection.averages) {
    for (const Source& first : firsts) {
      selection.groups.insert(first.group);
    }
  }
  return firsts;
}

std::vector<Source> pick_examples(const std::vector<Source>& candidates, const Outline& outline,
                                  const std::function<const Job*(const Job&)>& parent_of) {
  /// The candidates that every `sweep.exclude` treats alike.
  struct Kept {
    Settings::Entries first;
    std::set<std::string> varying_keys;
    std::set<std::string> sorts;
  };
  const std::set<std::string> excluded_keys = keys_in_exclusions(outline);
  std::map<std::string, Kept> by_excluded_values;
  std::vector<Source> examples;
  for (const Source& candidate : candidates) {
    const Settings::Entries settings = candidate.job->settings.flatten();
    std::string values;
    for (const std::string& key : excluded_keys) {
      values += canonical_json(settings.contains(key) ? settings.at(key) : Value{}) + ';';
    }
    std::string sort;
    for (const Job* job = candidate.job; job != nullptr; job = parent_of(*job)) {
      sort += validation_key(job->settings);
    }
    Kept& kept = by_excluded_values[values];
    if (kept.sorts.empty()) {
      kept.first = settings;
    }
    bool is_new = kept.sorts.insert(std::move(sort)).second;
    for (const auto& [key, value] : kept.first) {
      if (const auto own = settings.find(key); own == settings.end() || own->second != value) {
        is_new = kept.varying_keys.insert(key).second || is_new;
      }
    }
    if (is_new) {
      examples.push_back(candidate);
    }
  }
  return examples;
}

}  // namespace packrun::manifest
