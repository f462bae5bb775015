// Whole runs of the coordinator and scheduler, in virtual time.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/unit/simulator/scenario.h"

namespace packrun::test {
namespace {

Scenario random_scenario(unsigned seed, bool is_awkward) {
  std::mt19937 random(seed);
  const auto one_in = [&](unsigned count) { return is_awkward && random() % count == 0; };
  const auto factor = [&](double most) {
    return std::pow(most, static_cast<double>(random() % 201) / 100 - 1);
  };
  Scenario scenario{.devices = h100s(1 + random() % 3)};
  if (one_in(3)) {
    GpuSpec& gpu = *scenario.devices.back().gpu;
    gpu.gpu_type = "smaller";
    gpu.multiprocessors /= 2;
    gpu.memory_bytes /= 2;
  }
  scenario.devices.push_back({std::nullopt, 3});
  const std::vector<std::string> workloads = measured_workloads();
  for (size_t kind = 0, kinds = 1 + random() % 4; kind < kinds; ++kind) {
    scenario.kinds.push_back({workloads[random() % workloads.size()],
                              one_in(3) ? 30 * kGigabyte : kGigabyte, factor(is_awkward ? 4 : 1.2),
                              factor(is_awkward ? 2 : 1.1), !one_in(8), !one_in(4)});
    for (int entry = 0; entry < 2; ++entry) {
      const size_t dataset = random() % 3;
      const auto count = static_cast<int>(1 + random() % 12);
      const double seconds = 2 * factor(5);
      scenario.add(kind, count, seconds,
                   {.dataset = dataset,
                    .dataset_bytes = is_awkward ? static_cast<int64_t>(dataset) * kGigabyte : 0,
                    .on_gpu = !one_in(10),
                    .may_use_cpu = one_in(4),
                    .may_share = !one_in(8),
                    .threads = one_in(5) ? 2 : 1});
    }
  }
  std::shuffle(scenario.jobs.begin(), scenario.jobs.end(), random);
  return scenario;
}

}  // namespace

TEST_CASE("random runs break no rule, however wrong the predictions") {
  size_t undone = 0;
  size_t moved = 0;
  size_t refused = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    const Story story = random_scenario(seed, true).run(seed % 4 == 0 ? "fixed:6" : "pack");
    undone += story.rows("undo").size();
    moved += story.rows("move").size();
    refused += story.rows("stay").size();
  }
  CHECK(undone > 0);
  CHECK(moved > 0);
  CHECK(refused > 0);
}

TEST_CASE("in random runs pack beats exclusive, and is close to the best fixed count") {
  constexpr unsigned kRuns = 30;
  double sum_of_ratios = 0;
  for (unsigned seed = 0; seed < kRuns; ++seed) {
    CAPTURE(seed);
    const Scenario scenario = random_scenario(seed, false);
    const double seconds = scenario.run().seconds;
    CHECK(seconds <= 1.02 * scenario.run("exclusive").seconds);
    sum_of_ratios += seconds / scenario.best_fixed_seconds();
  }
  CHECK(sum_of_ratios / kRuns <= 1.05);
}

TEST_CASE("the benchmarks") {
  Scenario scenario{{{"mlp_b25"}, {"lenet_b64"}, {"r18_b16"}, {"r18_b512"}, {"wide_b4096"}},
                    h100s(1)};
  const auto add = [&](size_t kind, int count, int steps) {
    scenario.add(kind, count, steps * measured_step_seconds(scenario.kinds[kind].workload));
  };
  double least_gain = 1 / 1.02;
  SUBCASE("tiny") {
    add(0, 256, 20000);
  }
  SUBCASE("lenet") {
    add(1, 64, 2814);
  }
  SUBCASE("saturated") {
    add(4, 4, 200);
  }
  SUBCASE("mixed") {
    add(0, 32, 4000);
    add(1, 16, 938);
    add(2, 4, 500);
    add(3, 1, 100);
    add(4, 1, 200);
    least_gain = 1.8;
  }
  const double seconds = scenario.run().seconds;
  CHECK(scenario.run("exclusive").seconds / seconds >= least_gain);
  CHECK(seconds <= 1.05 * scenario.best_fixed_seconds());
}

TEST_CASE("the longest job starts first, though its steps are the fewest") {
  Scenario scenario{{{"mlp_b25"}, {"wide_b4096"}}, h100s(2)};
  scenario.add(0, 10, 1);
  scenario.add(1, 1, 10);
  CHECK(scenario.run("exclusive").seconds < 10.5);
}

TEST_CASE("a large job is not starved by small ones") {
  Scenario scenario{{{"mlp_b25"}, {"r18_b512"}}, h100s(1)};
  scenario.add(0, 600, 0.5);
  SUBCASE("that it would slow") {}
  SUBCASE("that hold its memory") {
    scenario.kinds[1].memory_bytes = 71 * kGigabyte;
  }
  const JobIndex large = scenario.add(1, 1, 3);
  const Story story = scenario.run();
  CHECK(story.first_starts[large] < story.seconds / 5);
}

TEST_CASE("jobs go where their data is") {
  Scenario scenario{{{"wide_b4096"}}, h100s(4)};
  for (size_t dataset = 0; dataset < 8; ++dataset) {
    scenario.add(0, 12, 1, {.dataset = dataset, .dataset_bytes = kGigabyte / 8, .on_gpu = true});
  }
  // In the manifest's order each GPU would load all 8.
  CHECK(scenario.run().data_loads == 8);
}

TEST_CASE("a long job waits for the faster GPU") {
  Scenario scenario{{{"wide_b4096"}}, h100s(2)};
  scenario.devices[0].gpu->gpu_type = "slow";
  scenario.devices[0].gpu->multiprocessors = 33;
  scenario.add(0, 6, 10);
  const Story story = scenario.run("exclusive");
  CHECK(story.seconds < 52);  // a second job on the slow one would end at 80
  CHECK(story.outcomes[0].device == 1);
}

TEST_CASE("a GPU that runs out of work takes jobs from another") {
  // The first job's capture check overstates it, so the other GPU is given all the rest.
  Scenario scenario{{{.workload = "mlp_b25", .profile_factor = 1000}, {"r18_b16"}}, h100s(2)};
  scenario.add(0, 1, 1, {.on_gpu = true, .may_share = false});
  double seconds = 10;
  bool moves = true;
  SUBCASE("when that pays") {}
  SUBCASE("but not at the very end") {
    seconds = 0.5;
    moves = false;
  }
  SUBCASE("but not to another model") {
    scenario.devices[0].gpu->gpu_type = "other";
    moves = false;
  }
  scenario.add(1, 4, seconds);
  const Story story = scenario.run();
  CHECK(story.rows("move").size() == (moves ? 2 : 0));
  if (moves) {
    CHECK(story.seconds < 17);  // 26 on one GPU
  }
}

TEST_CASE("a packing that loses is undone once, and no work is lost") {
  Scenario scenario{{{.workload = "r18_b16", .slowdown_factor = 6}}, h100s(1)};
  scenario.add(0, 4, 50);
  const Story story = scenario.run();
  CHECK(story.rows("undo").size() == 3);
  CHECK(story.rows("pack").size() == 3);
  REQUIRE(story.rows("measure").size() == 1);
  CHECK(story.rows("measure").front().predicted_gain > 1.1);
  CHECK(story.rows("measure").front().measured_gain ==
        doctest::Approx(4 / (1 + 6 * (4 * 478 / 734.0 - 1))));
  CHECK(story.seconds < 1.02 * scenario.run("exclusive").seconds);
  CHECK(scenario.run("fixed:4").rows("undo").empty());
}

TEST_CASE("jobs that cannot be stopped are asked once") {
  Scenario scenario{{{.workload = "r18_b16", .slowdown_factor = 6, .can_keep_state = false}},
                    h100s(1)};
  scenario.add(0, 2, 20);
  CHECK(scenario.run().rows("stay").size() == 1);
}

TEST_CASE("a profile that makes a good packing look bad costs little") {
  Scenario scenario{{{"r18_b16"}}, h100s(1)};
  scenario.add(0, 4, 50);
  const double rightly = scenario.run().seconds;
  scenario.kinds[0].profile_factor = 0.5;
  CHECK(scenario.run().seconds < 1.05 * rightly);
}

TEST_CASE("jobs that slow each other less than predicted get more company") {
  Scenario scenario{{{.workload = "lenet_b64", .blocks_factor = 4}}, h100s(1)};
  scenario.add(0, 128, 10);
  CHECK(scenario.run().seconds < 1.05 * scenario.best_fixed_seconds());
}

TEST_CASE("device: any takes a core only if the run ends sooner") {
  Scenario scenario{{{"wide_b4096"}}, h100s(1)};
  scenario.devices.push_back({std::nullopt, 5});
  const JobNeeds any{.on_gpu = true, .may_use_cpu = true};
  SUBCASE("with much to do") {
    scenario.add(0, 100, 1, any);
    CHECK(scenario.run().seconds < 60);  // five cores are worth the GPU
  }
  SUBCASE("with little") {
    scenario.add(0, 4, 10, any);
    CHECK(std::ranges::all_of(scenario.run().outcomes,
                              [](const auto& outcome) { return outcome.device == 0; }));
  }
}

}  // namespace packrun::test
