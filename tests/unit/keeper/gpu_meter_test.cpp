#include "runner/keeper/gpu_meter.h"

#include <doctest/doctest.h>

#include <functional>
#include <utility>

namespace packrun::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

/// Reads ten times a second. Returns when it settled, and on what.
std::pair<double, double> settle(const std::function<nvml::Reading(double seconds)>& gpu) {
  keeper::GpuMeter meter(500 * kMebibyte);
  for (int tick = 1; tick < 1000; ++tick) {
    meter.add(tick / 10.0, gpu(tick / 10.0));
    if (const std::optional<double> busy = meter.settled_busy()) {
      return {tick / 10.0, *busy};
    }
  }
  return {-1, -1};
}

}  // namespace

TEST_CASE("a steady script is known about a second after its first steps") {
  const auto [seconds, busy] = settle([](double time) {
    return time < 4 ? nvml::Reading{500 * kMebibyte, 0} : nvml::Reading{1200 * kMebibyte, 0.2};
  });
  CHECK(seconds > 5);
  CHECK(seconds < 5.3);
  CHECK(busy == doctest::Approx(0.2));
}

TEST_CASE("neither the job before, an idle context nor a warm-up is taken for the work") {
  const auto [seconds, busy] = settle([](double time) -> nvml::Reading {
    if (time < 3) {
      return {500 * kMebibyte, time < 1 ? 0.3 : 0};
    }
    if (time < 15) {
      return {1000 * kMebibyte, 0.01};
    }
    if (time < 17) {
      return {static_cast<int64_t>(time * 100) * kMebibyte, 0.1};
    }
    // NVML's slowest figure covers a second, the first of which was partly idle.
    return {9000 * kMebibyte, time < 18 ? 0.4 : 1};
  });
  CHECK(seconds > 18);
  CHECK(busy == doctest::Approx(1));
}

TEST_CASE("a load that never holds still is averaged, and a script without any is given up on") {
  const auto [seconds, busy] = settle([](double time) {
    return nvml::Reading{900 * kMebibyte, static_cast<int>(time * 2) % 2 == 0 ? 0.8 : 0};
  });
  CHECK(seconds < 5.5);
  CHECK(busy == doctest::Approx(0.4).epsilon(0.05));
  CHECK(settle([](double /*time*/) {
          return nvml::Reading{500 * kMebibyte, 0};
        }) == std::pair(30.0, 0.0));
}

}  // namespace packrun::test
