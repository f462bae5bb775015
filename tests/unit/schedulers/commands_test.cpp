// Commands, and jobs on several GPUs.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <random>

#include "schedulers/packing/scheduler.h"
#include "tests/unit/schedulers/h100.h"

namespace packrun::test {
namespace {

constexpr JobNeeds kCommand{.on_gpu = true, .work = {1}, .is_command = true};

size_t starts_in(const std::vector<Action>& actions) {
  return static_cast<size_t>(std::ranges::count(actions, Action::Type::start, &Action::type));
}

struct Commands : Scheduler {
  explicit Commands(JobNeeds needs = kCommand)
      : Scheduler(parse_policy("pack").value(), {{h100(), 16, int64_t{100} << 30}}) {
    for (JobIndex job = 0; job < 40; ++job) {
      add_job(job, needs);
    }
    REQUIRE(starts_in(decide()) == 1);
  }

  size_t together_after(const CommandLoad& load) {
    on_command_measured(0, load, true);
    return 1 + starts_in(decide());
  }
};

JobNeeds on_whole_gpus(int gpus, size_t kind) {
  return {.kind = kind,
          .on_gpu = true,
          .may_share = false,
          .work = {1},
          .is_command = true,
          .gpus = gpus};
}

}  // namespace

TEST_CASE("the first command's load decides how many share") {
  constexpr int64_t kGibibyte = 1 << 30;
  CHECK(Commands().together_after({0.15, kGibibyte, kGibibyte, 1.2}) == 16);
  CHECK(Commands().together_after({0.15, kGibibyte, kGibibyte, 4}) == 4);
  CHECK(Commands().together_after({0.15, 20 * kGibibyte, kGibibyte, 1}) == 3);
  CHECK(Commands().together_after({0.15, kGibibyte, 16 * kGibibyte, 1}) == 5);
  CHECK(Commands().together_after({0.78, kGibibyte, kGibibyte, 1}) == 4);
  CHECK(Commands().together_after({0.95, kGibibyte, kGibibyte, 1}) == 1);
  CHECK(Commands().together_after({std::nullopt, 0, kGibibyte, 1}) == 1);
  JobNeeds under_mps = kCommand;
  under_mps.uses_mps = true;
  CHECK(Commands(under_mps).together_after({0.7, kGibibyte, kGibibyte, 1}) == 16);
}

TEST_CASE("commands that are slower together than in turn get no more company") {
  for (const int64_t shared_rate : {10, 40}) {
    Commands scheduler;
    scheduler.on_progress(0, {0, 0, 0});
    scheduler.on_progress(0, {0, 100, 1});
    REQUIRE(scheduler.together_after({0.15, 0, 0, 4}) == 4);
    for (int64_t second = 2; second < 12; ++second) {
      for (JobIndex job = 0; job < 4; ++job) {
        scheduler.on_progress(job, {0, 100 + second * shared_rate, static_cast<double>(second)});
      }
    }
    scheduler.on_ended(3);
    const std::vector<Action> actions = scheduler.decide();
    CHECK(actions.front().measured_gain ==
          doctest::Approx(0.04 * static_cast<double>(shared_rate)));
    CHECK(starts_in(actions) == (shared_rate == 10 ? 0 : 1));
    CHECK(std::ranges::count(actions, Action::Type::stop, &Action::type) == 0);
  }
}

TEST_CASE("a reservation lets short jobs fill its gap, and the other GPUs work on") {
  Scheduler scheduler(parse_policy("exclusive").value(), std::vector<DeviceSpec>(3, {h100(), 4}));
  const auto add = [&](JobIndex job, size_t kind, double steps) {
    scheduler.add_job(job, {.kind = kind, .on_gpu = true, .work = {steps}});
    scheduler.on_profiled(job, 0, {.step_seconds = 1});
  };
  add(0, 0, 100);
  add(1, 0, 200);
  REQUIRE(starts_in(scheduler.decide()) == 2);
  scheduler.add_job(2, on_whole_gpus(2, 1));
  add(3, 2, 150);
  add(4, 3, 30);
  std::vector<Action> actions = scheduler.decide();
  CHECK(actions.front().reason == Reason::reserves_gpus);
  REQUIRE(starts_in(actions) == 1);
  CHECK(std::ranges::find(actions, Action::Type::start, &Action::type)->job == 4);
  scheduler.on_clock(30);
  scheduler.on_ended(4);
  CHECK(starts_in(scheduler.decide()) == 0);
  scheduler.on_clock(100);
  scheduler.on_ended(0);
  actions = scheduler.decide();
  CHECK((actions.front().job == 2 && actions.front().gpus.size() == 2));
}

TEST_CASE("jobs on several GPUs share none, stay on one node and do not starve") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<DeviceSpec> devices;
    for (int gpu = 0; gpu < 8; ++gpu) {
      devices.push_back({.gpu = h100(), .cores = 4, .node = gpu / 4});
    }
    Scheduler scheduler(parse_policy("fixed:2").value(), devices);
    std::map<size_t, std::vector<DeviceIndex>> running;
    std::map<size_t, int> wide_since;
    size_t jobs = 0;
    // Small jobs keep coming, so no GPU would ever fall idle by itself.
    for (int time = 0; time < 400; ++time) {
      while (jobs < static_cast<size_t>(time) + 20) {
        scheduler.add_job(jobs++, kCommand);
      }
      if (time % 40 == 10) {
        wide_since[jobs] = time;
        scheduler.add_job(jobs++, on_whole_gpus(2 + static_cast<int>(random() % 3), 1));
      }
      for (const Action& action : scheduler.decide()) {
        if (action.type == Action::Type::start) {
          running[action.job] = action.gpus.empty() ? std::vector{action.device} : action.gpus;
          wide_since.erase(action.job);
          REQUIRE(devices[running[action.job].back()].node == devices[action.device].node);
        }
      }
      std::map<size_t, size_t> shares;
      for (const auto& [job, gpus] : running) {
        for (const DeviceIndex gpu : gpus) {
          REQUIRE((shares[gpu] += gpus.size() > 1 ? 2 : 1) <= 2);
        }
      }
      REQUIRE(shares.size() >= 5);
      REQUIRE((wide_since.empty() || time - wide_since.begin()->second < 30));
      // One of the oldest ends.
      const auto ended = std::next(running.begin(), static_cast<ptrdiff_t>(random() % 2));
      scheduler.on_ended(ended->first);
      running.erase(ended);
    }
  }
}

}  // namespace packrun::test
