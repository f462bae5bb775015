#include "runner/search/winner.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace packrun {
namespace {

double score_of(const JobOutcome* outcome, const std::string& metric) {
  if (outcome == nullptr || !has_succeeded(outcome->state)) {
    return NAN;
  }
  const auto found = outcome->metrics.find(metric);
  return found != outcome->metrics.end() ? found->second : NAN;
}

}  // namespace

std::optional<Winner> find_winner(const std::vector<Candidate>& entrants,
                                  const MetricGoal& objective) {
  std::vector<Winner> groups;
  std::unordered_map<std::string_view, size_t> places;
  for (size_t index = 0; index < entrants.size(); ++index) {
    const auto [place, is_new] = places.try_emplace(entrants[index].group, groups.size());
    Winner& group = is_new ? groups.emplace_back() : groups[place->second];
    group.members.push_back(index);
    // A running mean, which rounds as that of `results --group-by` does.
    group.score += (score_of(entrants[index].outcome, objective.metric) - group.score) /
                   static_cast<double>(group.members.size());
  }
  const size_t incomplete =
      std::erase_if(groups, [&](const Winner& group) { return !std::isfinite(group.score); });
  if (groups.empty()) {
    return std::nullopt;
  }
  Winner winner = *std::ranges::min_element(groups, [&](const Winner& one, const Winner& other) {
    return is_better(one.score, other.score, objective.better.value());
  });
  winner.groups = places.size();
  winner.incomplete = incomplete;
  return winner;
}

}  // namespace packrun
