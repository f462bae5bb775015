#include "runner/job/setting_views.h"

#include <doctest/doctest.h>

#include "runner/job/job_keys.h"

namespace packrun::test {

TEST_CASE("a limit that is not set is never reached, but for a hang") {
  const RunLimits none{Settings()};
  CHECK(none.retries == 0);
  CHECK(none.timeout_seconds == RunLimits::kUnlimited);
  CHECK(none.checkpoint_seconds == RunLimits::kUnlimited);
  CHECK(none.hang_seconds == 600);

  const RunLimits all(Settings({{"retries", {1}},
                                {"timeout", {2.0}},
                                {"hang_timeout", {3.0}},
                                {"checkpoint_every", {4.0}}}));
  CHECK(all.retries == 1);
  CHECK(all.timeout_seconds == 2);
  CHECK(all.hang_seconds == 3);
  CHECK(all.checkpoint_seconds == 4);
}

TEST_CASE("each choice of `device` is a request of its own, in the table's order") {
  int type = 0;
  for (const std::string& word : find_job_key("device")->parameter.choices) {
    const DeviceRequest request(
        Settings({{"device", {word}}, {"share", {"never"}}, {"threads", {3}}}));
    CHECK(static_cast<int>(request.type) == type++);
    CHECK(!request.may_share);
    CHECK(request.threads == 3);
  }
}

TEST_CASE("ASHA compares jobs with the same data set, validations and rule") {
  const Settings asha({{"early_stop.method", {"asha"}},
                       {"early_stop.metric", {"max:val_score"}},
                       {"early_stop.min_epochs", {1.5}},
                       {"early_stop.reduction", {4}}});
  const EarlyStop rule(asha);
  CHECK(rule.method == EarlyStop::Method::asha);
  CHECK(rule.goal.metric == "val_score");
  CHECK(rule.min_epochs == 1.5);
  CHECK(rule.reduction == 4);
  const auto cohort_with = [&](const char* key) {
    Settings other = asha;
    other.set(key, {"other"});
    return EarlyStop(other).cohort;
  };
  CHECK(cohort_with("optimizer.name") == rule.cohort);
  for (const char* key : {"dataset", "validate_every", "early_stop.metric"}) {
    CHECK(cohort_with(key) != rule.cohort);
  }
}

TEST_CASE("only jobs that train or evaluate need plugins") {
  for (const char* name : {"model.plugin", "dataset.plugin"}) {
    for (const std::string task : {"train", "eval", "other"}) {
      Settings settings;
      settings.set("task", {task});
      CHECK(find_job_key(name)->is_required(settings) == (task != "other"));
    }
  }
}

}  // namespace packrun::test
