#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "runner/job/metric_goal.h"
#include "runner/support/text/error_groups.h"

namespace packrun {
namespace {

TEST_CASE("a metric's name tells which way it improves") {
  for (const char* name : {"val_accuracy", "test_f1_macro", "auroc", "val_top5", "test_r2"}) {
    CHECK(better_of(name) == Better::higher);
  }
  for (const char* name : {"train_loss", "val_rmse", "test_mae", "val_perplexity", "seconds",
                           "val_top5_error", "val_Dice-Loss"}) {
    CHECK(better_of(name) == Better::lower);
  }
  for (const char* name : {"val_variance", "val_glossy", "seed", ""}) {
    CHECK(!better_of(name));
  }
  CHECK(parse_metric_goal("max:val_loss").better == Better::higher);
  CHECK(parse_metric_goal("min:val_variance").metric == "val_variance");
}

TEST_CASE("NaN ranks last in both directions") {
  for (const Better better : {Better::higher, Better::lower}) {
    std::vector<double> values{NAN, 2, NAN, 1, 3};
    std::ranges::sort(values, [&](double a, double b) { return is_better(a, b, better); });
    CHECK(values[0] == (better == Better::higher ? 3 : 1));
    CHECK(std::isnan(values[3]));
    CHECK(std::isnan(values[4]));
  }
}

TEST_CASE("errors that differ in numbers, ids and paths have one cause") {
  const std::vector<Cause> causes = group_by_cause({
      "expected float16",
      "job f3a0c1d2e4b59687 wants 1.5 GiB at 0x7f3a; see logs/rank0-worker1.log",
      "",
      "job 00a0c1d2e4b59687 wants 20 GiB at 0x11; see logs/rank3-worker0.log",
      "expected float32",
  });
  REQUIRE(causes.size() == 3);
  CHECK(causes[0].members == std::vector<size_t>{1, 3});
  CHECK(causes[0].varies);
  CHECK(causes[1].members == std::vector<size_t>{0});
  CHECK(!causes[1].varies);
  CHECK(cause_of("threw:\nbad shape\n  at f") == cause_of("threw:\nbad shape\n  at g"));
  CHECK(cause_of("threw:\nbad shape") != cause_of("threw:\nbad type"));
}

}  // namespace
}  // namespace packrun
