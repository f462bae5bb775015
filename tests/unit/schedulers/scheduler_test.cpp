#include "schedulers/packing/scheduler.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "tests/unit/schedulers/h100.h"

namespace packrun::test {
namespace {

static_assert(!std::constructible_from<JobIndex, DeviceIndex>);
static_assert(!std::equality_comparable_with<JobIndex, KindIndex>);

constexpr int64_t kGigabyte = int64_t{1} << 30;

/// Its kernel fills the GPU for `load` of each step.
Profile profile_with(double load, int64_t memory = kGigabyte, bool fits_lane = true) {
  return {fits_lane, 1, memory, {{load, 100000, 1024, 32, 0}, {fits_lane ? 1 - load : 0}}};
}

JobNeeds gpu_job(size_t kind = 0) {
  return {.kind = kind, .on_gpu = true};
}

struct Loaded : Scheduler {
  Loaded(Policy policy, std::vector<DeviceSpec> devices, const std::vector<JobNeeds>& jobs)
      : Scheduler(policy, std::move(devices)) {
    for (JobIndex job = 0; job < jobs.size(); ++job) {
      add_job(job, jobs[job]);
    }
  }
};

Loaded on_gpus(std::string_view policy, const std::vector<JobNeeds>& jobs, size_t gpus = 1) {
  return {parse_policy(policy).value(), std::vector<DeviceSpec>(gpus, {h100(), 4}), jobs};
}

std::vector<Action> without_preloads(std::vector<Action> actions) {
  std::erase_if(actions, [](const Action& action) { return action.type == Action::Type::preload; });
  return actions;
}

/// Such as "start 0 on 0, wait 1".
std::string decide(Scheduler& scheduler, std::vector<Action>* actions = nullptr) {
  std::string text;
  for (const Action& action : without_preloads(scheduler.decide())) {
    text += (text.empty() ? "" : ", ") +
            std::string(std::array{"start ", "probe ", "wait "}[static_cast<size_t>(action.type)]) +
            std::to_string(action.job);
    if (action.type == Action::Type::start) {
      text += " on " + std::to_string(action.device);
    }
    if (actions != nullptr) {
      actions->push_back(action);
    }
  }
  return text;
}

/// Starts the first job and gives its profile. Returns the actions that follow.
std::vector<Action> after_profile(Scheduler& scheduler, const Profile& profile) {
  REQUIRE(decide(scheduler) == "start 0 on 0");
  scheduler.on_profiled(0, 0, profile);
  return without_preloads(scheduler.decide());
}

}  // namespace

TEST_CASE("policies are read strictly") {
  CHECK(parse_policy("fixed:256").value().max_jobs == 256);
  for (const char* text : {"", "Pack", "fixed", "fixed:", "fixed:0", "fixed:257", "fixed:2x"}) {
    CHECK_FALSE(parse_policy(text));
  }
}

TEST_CASE("small jobs pack once their profile is known, and refill as they end") {
  Loaded scheduler = on_gpus("pack", std::vector(40, gpu_job()));
  const std::vector<Action> actions = after_profile(scheduler, profile_with(0.02));
  REQUIRE(actions.size() == 31);
  CHECK(actions.back().reason == Reason::under_occupied);
  CHECK(actions.back().predicted_gain.value() == doctest::Approx(22).epsilon(0.1));
  CHECK(decide(scheduler).empty());
  scheduler.on_ended(3);
  CHECK(scheduler.max_co_runners(3) == 31);
  CHECK(decide(scheduler) == "start 32 on 0");
}

TEST_CASE("jobs that fill a GPU share it only if they are short enough for their set-up to count") {
  const auto starts_beside_the_first = [](double steps) {
    Loaded scheduler = on_gpus("pack", std::vector(9, JobNeeds{.on_gpu = true, .work = {steps}}));
    Profile profile = profile_with(0.99);
    profile.setup_seconds = 1;
    return std::ranges::count(after_profile(scheduler, profile), Action::Type::start,
                              &Action::type);
  };
  CHECK(starts_beside_the_first(1000) == 0);
  CHECK(starts_beside_the_first(5) == 1);
}

TEST_CASE("what keeps a second job off a GPU is given once") {
  std::vector jobs(3, gpu_job());
  Profile profile = profile_with(0.02);
  Reason expected{};
  SUBCASE("a gain below 1.05") {
    profile = profile_with(0.99);
    expected = Reason::too_little_gain;
  }
  SUBCASE("no trace") {
    profile.kernels.clear();
    expected = Reason::unknown_load;
  }
  SUBCASE("memory") {
    profile.memory_bytes = 37 * kGigabyte;
    expected = Reason::too_little_memory;
  }
  SUBCASE("memory with the data") {
    profile.memory_bytes = 25 * kGigabyte;
    jobs.assign(3, {.dataset_bytes = 25 * kGigabyte, .on_gpu = true});
    expected = Reason::too_little_memory;
  }
  SUBCASE("share: never") {
    jobs.front().may_share = false;
    expected = Reason::does_not_share;
  }
  Loaded scheduler = on_gpus("pack", jobs);
  const std::vector<Action> actions = after_profile(scheduler, profile);
  REQUIRE(actions.size() == 1);
  CHECK(actions.front().type == Action::Type::wait);
  CHECK(actions.front().reason == expected);
  scheduler.on_ended(0);
  CHECK(decide(scheduler).starts_with("start 1 on 0"));
}

TEST_CASE("packing stops when another job adds next to nothing") {
  Loaded scheduler = on_gpus("pack", std::vector(32, gpu_job()));
  const std::vector<Action> actions = after_profile(scheduler, profile_with(0.7));
  CHECK(actions.size() > 1);
  CHECK(actions.size() < 16);
  CHECK(actions.back().reason == Reason::too_little_gain);
}

TEST_CASE("the last few jobs join a full GPU, which they would not fill afterwards") {
  const auto joining = [](int jobs) {
    Loaded scheduler = on_gpus("pack", std::vector(jobs, JobNeeds{.on_gpu = true, .work = {1000}}));
    return static_cast<int>(std::ranges::count(after_profile(scheduler, profile_with(0.7)),
                                               Action::Type::start, &Action::type));
  };
  const int usual = joining(32);
  CHECK(usual < 15);
  CHECK(joining(usual + 3) == usual + 2);
}

TEST_CASE("fixed and exclusive ignore the cost model") {
  Loaded fixed = on_gpus("fixed:3", std::vector(5, gpu_job()));
  CHECK(after_profile(fixed, profile_with(1)).size() == 2);
  Loaded exclusive = on_gpus("exclusive", std::vector(5, gpu_job()));
  CHECK(after_profile(exclusive, profile_with(0.01)).empty());
}

TEST_CASE("jobs spread over the GPUs before they pack, and the GPUs share a profile") {
  Loaded scheduler = on_gpus("pack", std::vector(5, gpu_job()), 2);
  CHECK(decide(scheduler) == "start 0 on 0, start 1 on 1");
  scheduler.on_profiled(0, 0, profile_with(0.02));
  CHECK(decide(scheduler) == "start 2 on 0, start 3 on 1, start 4 on 0");
}

TEST_CASE("each busy GPU loads a different job ahead, and then takes that one") {
  Loaded scheduler = on_gpus("exclusive", std::vector(5, gpu_job()), 2);
  CHECK(decide(scheduler) == "start 0 on 0, start 1 on 1");
  scheduler.on_profiled(0, 0, profile_with(1));
  const std::vector<Action> actions = scheduler.decide();
  REQUIRE(actions.size() == 2);
  CHECK(actions[1].type == Action::Type::preload);
  CHECK(std::pair(actions[0].job, actions[1].job) == std::pair<JobIndex, JobIndex>(2, 3));
  scheduler.on_ended(1);
  CHECK(decide(scheduler) == "start 3 on 1");
  scheduler.on_ended(3);
  CHECK(decide(scheduler) == "start 4 on 1");
  scheduler.on_ended(4);
  CHECK(decide(scheduler) == "start 2 on 1");
}

TEST_CASE("nothing is loaded ahead into memory that a running job may need") {
  Loaded scheduler = on_gpus("exclusive", std::vector(2, gpu_job()));
  REQUIRE(decide(scheduler) == "start 0 on 0");
  scheduler.on_profiled(0, 0, profile_with(1, 40 * kGigabyte));
  CHECK(scheduler.decide().empty());
}

TEST_CASE("a new kind is probed before it joins, and waits for an idle GPU if that fails") {
  Loaded scheduler = on_gpus("pack", {gpu_job(0), gpu_job(1), gpu_job(2)});
  REQUIRE(after_profile(scheduler, profile_with(0.02)).at(0).type == Action::Type::probe);
  scheduler.on_probe_ended(0);
  CHECK(decide(scheduler) == "probe 2");
  scheduler.on_profiled(2, 0, profile_with(0.02));
  scheduler.on_probe_ended(0);
  CHECK(decide(scheduler) == "start 2 on 0");
  scheduler.on_ended(0);
  scheduler.on_ended(2);
  CHECK(decide(scheduler) == "start 1 on 0");
}

TEST_CASE("a job of a new kind may be added while others run") {
  Loaded scheduler = on_gpus("pack", {gpu_job()});
  REQUIRE(after_profile(scheduler, profile_with(0.02)).empty());
  scheduler.add_job(9, gpu_job(4));
  scheduler.add_job(5, gpu_job());
  CHECK(decide(scheduler) == "start 5 on 0, probe 9");
  scheduler.on_profiled(9, 0, profile_with(0.02));
  scheduler.on_probe_ended(0);
  CHECK(decide(scheduler) == "start 9 on 0");
}

TEST_CASE("GPUs of two models do not probe one job at once") {
  GpuSpec other = h100();
  other.gpu_type = "A100";
  Loaded scheduler(parse_policy("pack").value(), {{h100()}, {other}},
                   {gpu_job(0), gpu_job(1), gpu_job(2)});
  CHECK(decide(scheduler) == "start 0 on 0, start 1 on 1");
  scheduler.on_profiled(0, 0, profile_with(0.02));
  scheduler.on_profiled(1, 1, profile_with(0.02));
  CHECK(decide(scheduler) == "probe 2");
  scheduler.on_probe_ended(0);
  CHECK(decide(scheduler) == "probe 2");
}

TEST_CASE("eager jobs get processes, up to the cores") {
  Loaded scheduler = on_gpus("pack", std::vector(9, gpu_job()));
  REQUIRE(decide(scheduler) == "start 0 on 0");
  scheduler.on_profiled(0, 0, profile_with(0.05, kGigabyte, false));
  scheduler.on_returned(0, Retry::in_own_process);
  std::vector<Action> actions;
  CHECK(decide(scheduler, &actions) ==
        "start 0 on 0, start 1 on 0, start 2 on 0, start 3 on 0, wait 4");
  CHECK(actions.at(3).own_process);
}

TEST_CASE("CPU jobs take a core for each thread, and one too wide still runs") {
  Loaded scheduler({}, {{std::nullopt, 4}}, {{.threads = 3}, {.threads = 8}, {.threads = 1}});
  CHECK(decide(scheduler) == "start 0 on 0, start 2 on 0");
  scheduler.on_ended(0);
  scheduler.on_ended(2);
  CHECK(decide(scheduler) == "start 1 on 0");
}

TEST_CASE("a core is kept for a wide job once only later ones are in its way") {
  Loaded scheduler({}, {{std::nullopt, 2}}, {{}, {.threads = 2}, {}, {}});
  CHECK(decide(scheduler) == "start 0 on 0, start 2 on 0");
  scheduler.on_ended(0);
  CHECK(decide(scheduler).empty());
  scheduler.on_ended(2);
  CHECK(decide(scheduler) == "start 1 on 0");
}

TEST_CASE("slow intervals undo nothing unless they all are, twice over") {
  JobNeeds needs = gpu_job();
  needs.work.steps = 1e6;
  Loaded scheduler = on_gpus("pack", {needs, needs});
  REQUIRE(after_profile(scheduler, profile_with(0.02)).size() == 1);
  ProgressReport report;
  const auto stops_after = [&](std::initializer_list<double> speeds, bool is_steady = true) {
    int stops = 0;
    for (const double speed : speeds) {
      report = {0, report.steps_done + 1, report.seconds + 1 / speed, is_steady};
      scheduler.on_progress(0, report);
      scheduler.on_progress(1, report);
      for (const Action& action : scheduler.decide()) {
        stops += action.type == Action::Type::stop ? 1 : 0;
      }
    }
    return stops;
  };
  CHECK(stops_after({1, .1, .1, .1, .1, .1, .1, .1, .1, .1, .1, .1}, /*is_steady=*/false) == 0);
  CHECK(stops_after({1, .1, .1, .6, .1, .1, .1, .6, .1, .1, .1}) == 0);
  CHECK(stops_after({.1, .1, .1, .1, .1, .1, .6, .1, .1, .1}) == 0);
  CHECK(stops_after({.1, .1, .1, .1, .1, .1, .1, .1, .1, .1}) == 1);
}

TEST_CASE("memory that running jobs have in common counts once") {
  Loaded scheduler = on_gpus("fixed:8", std::vector<JobNeeds>(4, gpu_job()));
  REQUIRE(decide(scheduler) == "start 0 on 0");
  scheduler.on_profiled(0, 0, profile_with(0.02, 30 * kGigabyte));
  CHECK(decide(scheduler) == "start 1 on 0, wait 2");
  scheduler.on_sharing(0, {{{1, 25 * kGigabyte}}});
  scheduler.on_sharing(1, {{{2, 25 * kGigabyte}}});
  CHECK(decide(scheduler).empty());
  // The next one has a copy of its own while it loads, so only one starts.
  scheduler.on_sharing(1, {{{1, 25 * kGigabyte}}});
  CHECK(decide(scheduler) == "start 2 on 0");
  scheduler.on_sharing(2, {{{1, 25 * kGigabyte}}});
  CHECK(decide(scheduler) == "start 3 on 0");
}

TEST_CASE("a job joins a full GPU only to share a pass of its trunk") {
  std::vector<JobNeeds> jobs(4, gpu_job());
  for (size_t job = 0; job < jobs.size(); ++job) {
    jobs[job].trunk_batches = 1 + job % 2;
  }
  Loaded scheduler = on_gpus("pack", jobs);
  REQUIRE(decide(scheduler) == "start 0 on 0");
  scheduler.on_profiled(0, 0, profile_with(1));
  CHECK(decide(scheduler) == "wait 1, wait 2");
  scheduler.on_sharing(0, {{{1, 1}}, /*has_pass=*/true});
  CHECK(decide(scheduler) == "start 2 on 0");
}

TEST_CASE("a saved state ties a job to its model of device, if there is one") {
  JobNeeds anywhere = gpu_job();
  anywhere.may_use_cpu = true;
  GpuSpec other = h100();
  other.gpu_type = "other";
  Loaded scheduler({}, {{h100(), 4}, {other, 4}, {std::nullopt, 4}},
                   {gpu_job(), anywhere, gpu_job()});
  scheduler.on_state_found(0, "other", 0.5);
  scheduler.on_state_found(1, std::nullopt, 0.5);
  scheduler.on_state_found(2, "absent", 0.5);
  CHECK(decide(scheduler) == "start 2 on 0, start 0 on 1, start 1 on 2");

  REQUIRE(scheduler.retire(1));
  CHECK_FALSE(scheduler.retire(0));
  scheduler.on_returned(0, Retry::as_before);
  scheduler.on_ended(2);
  CHECK(decide(scheduler) == "start 0 on 0");
}

TEST_CASE("the longest job's tail counts towards the finishing time") {
  CHECK(seconds_to_finish(std::vector<Runner>{{10, 0.5}, {10, 0.5}}) == doctest::Approx(20));
  CHECK(seconds_to_finish(std::vector<Runner>{{10, 0.5}, {1, 0.5}}) == doctest::Approx(11));
  CHECK(seconds_to_finish(std::vector<Runner>{{10, 0.5}, {1, 1}}, 3) == doctest::Approx(12));
}

TEST_CASE("in random runs every job ends once, within the memory") {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<Profile> profiles(5);
    for (Profile& profile : profiles) {
      profile = profile_with(static_cast<double>(1 + random() % 100) / 100,
                             static_cast<int64_t>(1 + random() % 30) * kGigabyte);
    }
    std::vector<JobNeeds> jobs(60);
    for (JobNeeds& job : jobs) {
      job = {.kind = random() % profiles.size(), .on_gpu = true, .may_share = random() % 9 != 0};
    }
    Loaded scheduler = on_gpus(seed % 2 == 0 ? "pack" : "fixed:6", jobs, 3);
    std::vector<Action> active;
    std::set<JobIndex> ended;
    while (ended.size() < jobs.size()) {
      std::ranges::copy_if(without_preloads(scheduler.decide()), std::back_inserter(active),
                           [](const Action& action) { return action.type != Action::Type::wait; });
      std::array<int64_t, 3> memory{};
      for (const Action& action : active) {
        memory.at(action.device) +=
            action.type == Action::Type::start ? profiles[jobs[action.job].kind].memory_bytes : 0;
      }
      REQUIRE(std::ranges::max(memory) <= h100().memory_bytes);
      REQUIRE_FALSE(active.empty());
      std::swap(active[random() % active.size()], active.back());
      Action& action = active.back();
      if (std::exchange(action.wants_profile, false)) {
        scheduler.on_profiled(action.job, action.device, profiles[jobs[action.job].kind]);
        continue;
      }
      if (action.type == Action::Type::probe) {
        scheduler.on_probe_ended(action.device);
      } else if (random() % 10 == 0) {
        scheduler.confine(action.job, random() % 3);
        scheduler.on_returned(action.job, Retry::as_before);
      } else {
        scheduler.on_ended(action.job);
        REQUIRE(ended.insert(action.job).second);
      }
      active.pop_back();
    }
    CHECK(ended.size() == jobs.size());
  }
}

}  // namespace packrun::test
