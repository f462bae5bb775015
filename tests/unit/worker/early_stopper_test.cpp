#include "runner/worker/running/early_stopper.h"

#include <doctest/doctest.h>

#include <cmath>

namespace packrun::worker {
namespace {

EarlyStopper patient(const std::string& metric, double min_delta = 0) {
  return EarlyStopper(Settings({{"early_stop.method", {"patience"}},
                                {"early_stop.metric", {metric}},
                                {"early_stop.patience", {int64_t{2}}},
                                {"early_stop.min_delta", {min_delta}}}));
}

/// After how many validations it stops, or 0. An epoch ends between each two.
int64_t stop_of(const EarlyStopper& fresh, const std::vector<double>& scores) {
  EarlyStopper stopper = fresh;
  std::vector<HistoryPoint> history;
  int64_t count = 0;
  for (const double score : scores) {
    history.push_back({.metrics = {{"train_loss", 1}}});
    history.push_back({.metrics = {{"val_loss", 1}, {"val_x", score}}});
    ++count;
    const EarlyStopper::Decision decision = stopper.decide(history);
    CHECK(stopper.decide(history) == decision);
    CHECK(EarlyStopper(fresh).decide(history) == decision);  // as after a resume
    if (decision == EarlyStopper::Decision::stop) {
      return count;
    }
  }
  return 0;
}

}  // namespace

TEST_CASE("patience runs out after that many validations in a row with no improvement") {
  CHECK(stop_of(patient("min:val_x"), {5, 6, 4, 4, 4.5, 1}) == 5);
  CHECK(stop_of(patient("max:val_x"), {5, 6, 4, 7, 4, 8}) == 0);
  CHECK(stop_of(patient("min:val_x", 0.5), {5, 4.8, 4.4, 4.3, 4.0}) == 5);
}

TEST_CASE("a NaN is never the best, and hides no later improvement") {
  CHECK(stop_of(patient("max:val_x"), {NAN, 1, NAN, 2, NAN, NAN}) == 6);
  CHECK(stop_of(patient("max:val_x"), {NAN, NAN}) == 2);
}

TEST_CASE("under ASHA a job asks once for each validation, and waits for that answer") {
  EarlyStopper stopper(Settings({{"early_stop.method", {"asha"}},
                                 {"early_stop.min_epochs", {1.0}},
                                 {"early_stop.reduction", {int64_t{3}}}}));
  std::vector<HistoryPoint> history{{1, 10}};
  CHECK(stopper.decide(history) == EarlyStopper::Decision::wait);
  CHECK(stopper.take_question() == 10);
  CHECK(stopper.decide(history) == EarlyStopper::Decision::wait);
  CHECK_FALSE(stopper.take_question());
  stopper.receive_verdict(10, false);
  CHECK(stopper.decide(history) == EarlyStopper::Decision::go_on);

  history.push_back({2, 20});
  CHECK(stopper.decide(history) == EarlyStopper::Decision::wait);
  stopper.receive_verdict(10, false);
  CHECK(stopper.decide(history) == EarlyStopper::Decision::wait);
  stopper.receive_verdict(20, true);
  CHECK(stopper.decide(history) == EarlyStopper::Decision::stop);
}

}  // namespace packrun::worker
