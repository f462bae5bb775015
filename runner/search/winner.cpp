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

std::optional<Winner> find_winner(const std::vector<Candidate>& candidates,
                                  const MetricGoal& goal) {
  std::vector<Winner> groups;
  std::unordered_map<std::string_view, size_t> places;
  for (size_t index = 0; index < candidates.size(); ++index) {
    const auto [place, is_new] = places.try_emplace(candidates[index].group, groups.size());
    Winner& group = is_new ? groups.emplace_back() : groups[place->second];
    group.members.push_back(index);
    // A running mean, which rounds as that of `results --group-by` does.
    group.score += (score_of(candidates[index].outcome, goal.metric) - group.score) /
                   static_cast<double>(group.members.size());
  }
  const size_t incomplete =
      std::erase_if(groups, [&](const Winner& group) { return !std::isfinite(group.score); });
  if (groups.empty()) {
    return std::nullopt;
  }
  Winner winner = *std::ranges::min_element(groups, [&](const Winner& one, const Winner& other) {
    return is_better(one.score, other.score, goal.better.value());
  });
  winner.groups = places.size();
  winner.incomplete = incomplete;
  return winner;
}

}  // namespace packrun
