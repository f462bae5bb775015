#include "runner/search/asha.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace packrun::test {
namespace {

constexpr int kEpochs = 27;

/// Jobs are numbers, and an epoch is one step.
struct Search {
  Asha asha;

  void start(int job, const std::string& name = "a", const std::string& metric = "val_loss") {
    asha.enter(job,
               {"", name,
                Settings({{"early_stop.method", {"asha"}},
                          {"early_stop.metric", {metric}},
                          {"early_stop.min_epochs", {1.0}},
                          {"early_stop.reduction", {int64_t{3}}}})},
               1, {});
    asha.on_started(job);
  }

  bool stops(int job, int epoch, double score) {
    asha.on_reached(job, {epoch, epoch, {{"val_loss", score}, {"val_accuracy", score}}});
    return asha.on_validation(job, epoch).stops;
  }

  /// Runs jobs whose loss is their number, `lanes` at a time. Returns the epochs of each.
  std::vector<int> run(const std::vector<int>& order, size_t lanes) {
    std::vector<int> epochs(order.size());
    std::vector<int> running;
    for (auto next = order.begin(); next != order.end() || !running.empty();) {
      for (; next != order.end() && running.size() < lanes; ++next) {
        start(running.emplace_back(*next));
      }
      std::erase_if(running, [&](int job) {
        ++epochs[job];
        return epochs[job] == kEpochs || stops(job, epochs[job], job);
      });
    }
    return epochs;
  }
};

std::vector<int> strided(int count, int stride) {
  std::vector<int> order(count);
  for (int place = 0; place < count; ++place) {
    order[place] = (place + 1) * stride % count;
  }
  return order;
}

int sum(const std::vector<int>& epochs) {
  return std::accumulate(epochs.begin(), epochs.end(), 0);
}

}  // namespace

TEST_CASE_FIXTURE(Search, "jobs that start together are halved as if they had waited") {
  // Of 64, 22 may pass epoch 1, 8 epoch 3 and 3 epoch 9.
  const auto due = [](int job) { return job < 3 ? kEpochs : job < 8 ? 9 : job < 22 ? 3 : 1; };
  int stride = 0;
  SUBCASE("the worst comes first to every rung") {
    stride = 63;
  }
  SUBCASE("in a mixed order") {
    stride = 27;
  }
  const std::vector<int> epochs = run(strided(64, stride), 64);
  for (int job = 0; job < 64; ++job) {
    CAPTURE(job);
    CHECK(epochs[job] >= due(job));
    CHECK(epochs[job] <= due(job) + 1);
  }
}

TEST_CASE("with any number of lanes the best job ends, in under a third of the steps") {
  for (const size_t lanes : {1, 2, 8, 32}) {
    CAPTURE(lanes);
    const std::vector<int> epochs = Search().run(strided(64, 27), lanes);
    CHECK(epochs[0] == kEpochs);
    CHECK(sum(epochs) < 64 * kEpochs / 3);
  }
}

TEST_CASE_FIXTURE(Search, "equals go on together, and a higher accuracy is better") {
  for (int job = 0; job < 3; ++job) {
    start(job, "a", "val_accuracy");
  }
  CHECK_FALSE(stops(0, 1, 0.9));
  CHECK_FALSE(stops(1, 1, 0.9));
  CHECK(stops(2, 1, 0.8));
}

TEST_CASE_FIXTURE(Search, "jobs of different entries are not compared") {
  start(0, "a");
  start(1, "b");
  CHECK_FALSE(stops(0, 1, 0));
  CHECK_FALSE(stops(1, 1, 1));
}

TEST_CASE_FIXTURE(Search, "a job with no number stops, and counts for nothing") {
  for (int job = 0; job < 4; ++job) {
    start(job);
  }
  CHECK(stops(0, 1, NAN));
  CHECK_FALSE(stops(1, 1, 1));
  CHECK(stops(2, 1, 2));  // with four in the search, two would go on
  CHECK_FALSE(stops(3, 1, 0));
}

TEST_CASE_FIXTURE(Search, "a job that diverges gives up its place") {
  start(0);
  start(1);
  CHECK_FALSE(stops(0, 1, 0));
  asha.on_ended(0, JobState::diverged);
  CHECK_FALSE(stops(1, 1, 1));
}

TEST_CASE_FIXTURE(Search, "a job that starts again gets the verdicts that it had") {
  start(0);
  CHECK_FALSE(stops(0, 1, 5));
  start(1);
  CHECK_FALSE(stops(1, 1, 0));
  CHECK_FALSE(asha.on_validation(0, 2).reason.empty());
  asha.on_ended(1, JobState::failed);  // judged anew, job 0 would now go on

  asha.on_started(0);
  CHECK_FALSE(stops(0, 1, 5));
  CHECK(stops(0, 2, 5));
  CHECK(asha.on_validation(0, 2).reason.empty());
}

TEST_CASE_FIXTURE(Search, "what an earlier launch decided stands") {
  start(0);
  start(1);
  asha.fix_last_step(0, 2);
  asha.fix_last_step(1, kEpochs);
  CHECK_FALSE(stops(0, 1, 0));
  CHECK(stops(0, 2, 0));
  CHECK_FALSE(stops(1, 1, 1));
}

}  // namespace packrun::test
