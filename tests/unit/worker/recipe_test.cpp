#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "runner/worker/kernels/accumulation.h"
#include "runner/worker/kernels/mixup.h"

namespace packrun::kernels {
namespace {

/// The Kolmogorov-Smirnov statistic of mixup's draws, times the root of their number.
double distance_of_shares(float alpha, double (*cumulative)(double)) {
  constexpr int kDraws = 20'000;
  std::vector<double> shares;
  shares.reserve(kDraws);
  for (int batch = 0; batch < kDraws; ++batch) {
    shares.push_back(mixup_share(alpha, 7, batch));
  }
  std::ranges::sort(shares);
  double distance = 0;
  for (int rank = 0; rank < kDraws; ++rank) {
    distance = std::max(distance, std::abs(cumulative(shares[rank]) - (rank + 0.5) / kDraws));
  }
  return distance * std::sqrt(kDraws);
}

TEST_CASE("mixup draws from the beta distribution") {
  constexpr double kRarelyExceeded = 1.95;  // once in a thousand seeds
  const auto arcsine = [](double x) { return 2 / std::numbers::pi * std::asin(std::sqrt(x)); };
  CHECK(distance_of_shares(0.5F, arcsine) < kRarelyExceeded);
  CHECK(distance_of_shares(1, [](double x) { return x; }) < kRarelyExceeded);
  CHECK(distance_of_shares(2, [](double x) { return x * x * (3 - 2 * x); }) < kRarelyExceeded);
  CHECK(distance_of_shares(0.6F, arcsine) > kRarelyExceeded);
  for (const float alpha : {1e-6F, 1000.0F}) {
    for (int batch = 0; batch < 1000; ++batch) {
      REQUIRE(std::abs(mixup_share(alpha, 0, batch) - 0.5F) <= 0.5F);
    }
  }
}

TEST_CASE("each step has whole batches of one pass, whose shares add up to one") {
  for (int64_t per_step = 1; per_step <= 8; ++per_step) {
    for (int64_t per_pass = 1; per_pass <= 7; ++per_pass) {
      const Accumulation accumulation{per_step, per_pass};
      int64_t steps = 0;
      int64_t in_step = 0;
      double shares = 0;
      for (int64_t batch = 0; batch < 3 * per_pass; ++batch) {
        const auto [share, begins_step, ends_step] = accumulation.role_of(batch);
        CHECK(begins_step == (batch == 0 || accumulation.role_of(batch - 1).ends_step));
        REQUIRE(accumulation.steps_in(batch) == steps);
        REQUIRE(ends_step == (++in_step == per_step || (batch + 1) % per_pass == 0));
        shares += share;
        if (ends_step) {
          in_step = 0;
          REQUIRE(accumulation.batches_in(++steps) == batch + 1);
          REQUIRE(shares == doctest::Approx(static_cast<double>(steps)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace packrun::kernels
