#include "runner/search/winner.h"

#include <doctest/doctest.h>

#include <cmath>

namespace packrun {
namespace {

struct Row {
  const char* group;
  double loss;
  JobState state = JobState::done;
};

std::optional<Winner> winner_among(const std::vector<Row>& rows, const char* metric = "val_loss") {
  std::vector<JobOutcome> outcomes;
  outcomes.reserve(rows.size());
  std::vector<Candidate> entrants;
  for (const Row& row : rows) {
    outcomes.push_back({.state = row.state, .metrics = {{"val_loss", row.loss}}});
    entrants.push_back({row.group, row.state == JobState::pending ? nullptr : &outcomes.back()});
  }
  return find_winner(entrants, parse_metric_goal(metric));
}

using Members = std::vector<size_t>;

}  // namespace

TEST_CASE("the best mean wins, and not the best member") {
  const std::vector<Row> rows{{"a", 1}, {"b", 3}, {"a", 9}, {"b", 4, JobState::stopped}};
  const Winner winner = winner_among(rows).value();
  CHECK(winner.members == Members{1, 3});
  CHECK(winner.score == 3.5);
  CHECK(winner.groups == 2);
  CHECK(winner_among(rows, "max:val_loss").value().members == Members{0, 2});
}

TEST_CASE("of equals the first wins") {
  CHECK(winner_among({{"z", 5}, {"y", 2}, {"x", 2}}).value().members == Members{1});
}

TEST_CASE("a group does not win on its lucky members") {
  for (const Row& unlucky : std::vector<Row>{{"a", 1, JobState::diverged},
                                             {"a", 1, JobState::failed},
                                             {"a", 1, JobState::skipped},
                                             {"a", 1, JobState::pending},
                                             {"a", NAN},
                                             {"a", -INFINITY}}) {
    const Winner winner = winner_among({unlucky, {"a", 1}, {"b", 5}, {"b", 6}}).value();
    CHECK(winner.members == Members{2, 3});
    CHECK(winner.incomplete == winner.groups - 1);
  }
  CHECK_FALSE(winner_among({{"a", 1}, {"a", NAN}}));
  CHECK_FALSE(winner_among({{"a", 1}}, "val_accuracy"));
}

}  // namespace packrun
