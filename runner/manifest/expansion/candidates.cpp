#include "runner/manifest/expansion/candidates.h"

#include <fmt/format.h>

#include <algorithm>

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

bool check_averaged_keys(const Best& best, const std::vector<Source>& candidates,
                         const Selection& contest, DiagnosticSink& reporter) {
  const Names swept(contest.tuned_keys.begin(), contest.tuned_keys.end());
  bool are_known = true;
  for (const Best::Key& key : best.mean_over) {
    const auto is_meant = [&](const std::string& name) { return key.covers(name); };
    if (std::ranges::any_of(swept, is_meant) || varies_in(candidates, key.name)) {
      continue;
    }
    are_known = false;
    const auto ending = std::ranges::find_if(
        swept, [&](const std::string& name) { return name.ends_with("." + key.name); });
    const std::string otherwise =
        swept.empty() ? "sweep it there" : "it sweeps " + listed(swept, "and");
    reporter.error(
        {key.place,
         fmt::format("'from.mean_over' has {}, which {} does not sweep", in_quotes(key.name),
                     in_quotes(contest.name)),
         ending != swept.end() ? did_you_mean(*ending) : suggest(key.name, swept, otherwise)});
  }
  return are_known;
}

void check_group_sizes(const Best& best, const std::map<std::string, std::set<size_t>>& groups,
                       const Selection& contest, DiagnosticSink& reporter) {
  size_t full = 0;
  for (const auto& [key, members] : groups) {
    full = std::max(full, members.size());
  }
  const auto smaller =
      std::ranges::count_if(groups, [&](const auto& group) { return group.second.size() < full; });
  const Place place = best.mean_over.front().place;
  if (smaller > 0) {
    reporter.error({place,
                    fmt::format("{} of the {} settings of {} have fewer than the {} jobs that "
                                "others have, so their means cannot be compared",
                                smaller, groups.size(), in_quotes(contest.name), full),
                    "give every setting the same values of the keys in 'mean_over'"});
  } else if (full == 1) {
    reporter.warning({place,
                      fmt::format("each mean is over one job: no two of {} differ only in the keys "
                                  "of 'mean_over'",
                                  in_quotes(contest.name)),
                      "sweep them in a 'grid', or also list the keys that change with them"});
  }
}

}  // namespace

std::vector<Source> form_groups(const Best& best, const std::vector<Source>& candidates,
                                Resolver& resolver, DiagnosticSink& reporter, Selection& contest) {
  if (!check_averaged_keys(best, candidates, contest, reporter)) {
    return {};
  }
  std::erase_if(contest.tuned_keys, [&](const std::string& key) { return best.averages(key); });
  contest.across = best.across;
  if (best.mean_over.empty()) {
    return candidates;
  }
  std::vector<Source> firsts;
  std::map<std::string, std::set<size_t>> groups;
  for (const Source& candidate : candidates) {
    const std::string& key = contest.group_by_id[candidate.job->id] =
        resolver.group_of(*candidate.job, best);
    std::set<size_t>& members = groups[key];
    if (members.empty()) {
      firsts.push_back(candidate);
    }
    members.insert(candidate.place);
  }
  check_group_sizes(best, groups, contest, reporter);
  return firsts;
}

}  // namespace packrun::manifest
