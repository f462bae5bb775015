// `zip`, `random` and `exclude`.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

std::string with_sweep(const std::string& sweep, const std::string& keys = "name: a") {
  return with_job(keys + ", sweep: {" + sweep + "}");
}

std::string with_random(const std::string& keys, int samples = 4) {
  return with_sweep("random: {samples: " + std::to_string(samples) + ", " + keys + "}");
}

/// The share of the jobs whose real `key` is below `bound`.
double share_below(const std::vector<Job>& jobs, const char* key, double bound) {
  const auto count = std::ranges::count_if(
      jobs, [&](const Job& job) { return job.settings.get<double>(key) < bound; });
  return static_cast<double>(count) / static_cast<double>(jobs.size());
}

}  // namespace

TEST_CASE_FIXTURE(Project, "zip takes its lists in step, and is one axis of a grid") {
  const auto all = jobs(
      with_sweep("zip: {batch_size: [8, 16], optimizer: {lr: [1, 2]}, threads: {range: [3, 5]}}, "
                 "grid: {seed: [0, 1]}"));
  CHECK(column(all, "batch_size") == "8 8 16 16");
  CHECK(column(all, "optimizer.lr") == "1 1 2 2");
  CHECK(column(all, "threads") == "3 3 4 4");
  CHECK(column(all, "seed") == "0 1 0 1");
  const auto two = jobs(with_sweep("zip: [{seed: [1, 2], epochs: [1, 2]}, {threads: [1, 2]}]"));
  CHECK(column(two, "epochs") == "1 1 2 2");
  CHECK(column(two, "threads") == "1 2 1 2");
  CHECK(column(jobs(with_sweep("zip: {optimizer: [adam, sgd], optimizer.momentum: [0, 0.9]}")),
               "optimizer.momentum") == "- 0.9");
  refuses(with_sweep("zip: {seed: [1, 2, 3], epochs: [1, 2]}"), {"2 and 3 values"});
  refuses(with_sweep("zip: {seed: [], epochs: [1, 2]}"), {"sweep.zip.seed", "empty list"});
  refuses(with_sweep("zip: 3"), {"'sweep.zip' must be a mapping"});
  refuses(with_sweep("zip: {seed: [1, 2]}, grid: {seed: [3]}"), {"twice"});
}

// Finished runs are found by ids that are made of these values.
TEST_CASE_FIXTURE(Project, "random samples never change") {
  const auto all = jobs(with_random(
      "seed: 7, optimizer.lr: {log_uniform: [1e-5, 1e-1]}, optimizer.eps: {uniform: [0, 0.5]}, "
      "epochs: {integer: [1, 100]}, batch_size: {log_integer: [8, 512]}, "
      "model.hidden: {choice: [8, [8, 4], []]}"));
  CHECK(column(all, "optimizer.lr") == "0.000228041 0.0134191 0.0371221 1.02033e-05");
  CHECK(column(all, "optimizer.eps") == "0.0689592 0.0620704 0.41393 0.242238");
  CHECK(column(all, "epochs") == "20 33 27 58");
  CHECK(column(all, "batch_size") == "252 17 48 142");
  CHECK(column(all, "model.hidden") == "[8,4] [8] [8] [8,4]");
  CHECK(column(all, "seed") == "0 0 0 0");
}

TEST_CASE_FIXTURE(Project, "more samples or more keys keep the earlier samples") {
  const std::string rate = "optimizer.lr: {log_uniform: [1e-5, 1e-1]}";
  const auto few = jobs(with_random(rate));
  const auto more = jobs(with_random(rate, 9));
  REQUIRE(more.size() == 9);
  for (size_t i = 0; i < few.size(); ++i) {
    CHECK(more[i].id == few[i].id);
  }
  const std::string rates = column(few, "optimizer.lr");
  CHECK(column(jobs(with_random("epochs: {integer: [1, 9]}, " + rate)), "optimizer.lr") == rates);
  CHECK(column(jobs(with_random("optimizer: {lr: {log_uniform: [0.00001, 0.1]}}, seed: 0")),
               "optimizer.lr") == rates);
  CHECK(column(jobs(with_random("seed: 1, " + rate)), "optimizer.lr") != rates);
  const auto crossed = jobs(with_sweep("grid: {seed: [0, 1]}, random: {samples: 4, " + rate + "}"));
  CHECK(column(crossed, "optimizer.lr") == rates + " " + rates);
}

TEST_CASE_FIXTURE(Project, "each distribution has its shape, and keys are independent") {
  const auto all = jobs(with_random(
      "optimizer.lr: {log_uniform: [1e-4, 1]}, optimizer.eps: {uniform: [1, 3]}, "
      "optimizer.weight_decay: {uniform: [0.9999990, 0.9999991]}, epochs: {integer: [1, 4]}, "
      "batch_size: {log_integer: [1, 3]}, seed: {choice: {range: [5, 7]}}",
      4000));
  const auto about = [](double share) { return doctest::Approx(share).epsilon(0.02); };
  CHECK(share_below(all, "optimizer.lr", 1e-4) == 0);
  CHECK(share_below(all, "optimizer.lr", 1e-3) == about(0.25));
  CHECK(share_below(all, "optimizer.lr", 1e-1) == about(0.75));
  CHECK(share_below(all, "optimizer.eps", 1) == 0);
  CHECK(share_below(all, "optimizer.eps", 1.5) == about(0.25));
  CHECK(share_below(all, "optimizer.weight_decay", 0.99999902) == about(0.2));
  std::map<std::pair<int64_t, int64_t>, double> pairs;
  std::map<int64_t, double> sizes;
  for (const Job& job : all) {
    pairs[{job.settings.get<int64_t>("epochs"), job.settings.get<int64_t>("seed")}] += 1.0 / 4000;
    sizes[job.settings.get<int64_t>("batch_size")] += 1.0 / 4000;
  }
  CHECK(pairs.size() == 8);
  for (const auto& pair : pairs) {
    CHECK(pair.second == about(0.125));
  }
  CHECK(sizes.size() == 3);
  CHECK(sizes[1] == about(0.5));
  CHECK(sizes[3] == about(std::log(4.0 / 3) / std::log(4.0)));
}

TEST_CASE_FIXTURE(Project, "a drawn key reaches the samples that it applies to") {
  for (const char* momentum : {"{uniform: [0.5, 0.9]}", "{choice: [0.1, 0.2, 0.3, 0.4, 0.5]}"}) {
    const auto all = jobs(
        with_random(std::string("seed: {integer: [0, 1e9]}, optimizer: {choice: [adam, sgd]}, ") +
                        "optimizer.momentum: " + momentum,
                    8));
    std::set<bool> kinds;
    for (const Job& job : all) {
      const bool is_sgd = job.settings.get<std::string>("optimizer.name") == "sgd";
      CHECK(job.settings.has("optimizer.momentum") == is_sgd);
      kinds.insert(is_sgd);
    }
    CHECK(kinds.size() == 2);
  }
}

TEST_CASE_FIXTURE(Project, "samples that repeat run once, with a warning") {
  const Manifest manifest = load(with_random("epochs: {integer: [1, 3]}", 50));
  CHECK(manifest.jobs.size() == 3);
  REQUIRE(manifest.diagnostics.size() == 1);
  CHECK(printed(manifest).find("warning: 47 jobs of 'a' are the same") != std::string::npos);
}

TEST_CASE_FIXTURE(Project, "a mistake in a random search is one error") {
  refuses(with_sweep("random: {epochs: {integer: [1, 3]}}"), {"'samples'"});
  refuses(with_random("epochs: {integer: [1, 3]}", 0), {"samples", "at least 1"});
  refuses(with_random("epochs: {integer: [1, 3]}", 2'000'000), {"limit"});
  refuses(with_random("seed: 1"), {"no key to draw"});
  refuses(with_random("seed: [1, 2], epochs: {integer: [1, 3]}"), {"sweep.random.seed"});
  refuses(with_random("epochs: [1, 3]"), {"a distribution", "{choice: [A, B]}"});
  refuses(with_random("optimizer.lr: {loguniform: [1, 3]}"), {"'log_uniform'?"});
  refuses(with_random("optimizer.lr: {log_uniform: [-5, -1]}"), {"above 0", "not exponents"});
  refuses(with_random("optimizer.lr: {uniform: [3, 1]}"), {"below the second"});
  refuses(with_random("optimizer.lr: {uniform: [1, x]}"), {"two numbers", "'x'"});
  refuses(with_random("optimizer.lr: {uniform: [1, 2], step: 1}"), {"no other key"});
  refuses(with_random("optimizer.lr: {uniform: [-2, -1]}"), {"at least 0"});
  refuses(with_random("epochs: {uniform: [1, 9]}"), {"a whole number"});
  refuses(with_random("epochs: {integer: [1, 2.5]}"), {"two whole numbers"});
  refuses(with_random("epochs: {choice: []}"), {"an empty list"});
  refuses(with_random("epoch: {integer: [1, 9]}"), {"'epochs'?"});
  refuses(with_random("model: {integer: [1, 9]}"), {"takes names"});
  refuses(with_sweep("grid: {epochs: {integer: [1, 9]}}"), {"only for sweep.random"});
  refuses(with_job("epochs: {integer: [1, 9]}"), {"under sweep.random"});
}

TEST_CASE_FIXTURE(Project, "exclude drops the jobs that have all the values of an item") {
  const std::string grid = "grid: {optimizer.lr: [0.001, 0.1], model.hidden: [8, 16]}, exclude: ";
  const auto all = jobs(with_sweep(grid + "[{optimizer: {lr: 1e-3}, model.hidden: [16]}]"));
  CHECK(column(all, "optimizer.lr") == "0.001 0.1 0.1");
  CHECK(column(all, "model.hidden") == "[8] [8] [16]");
  CHECK(jobs(with_sweep(grid + "[{model.hidden: 8}, {optimizer.lr: 0.1}]")).size() == 1);
  CHECK(column(jobs(with_sweep("grid: {model: [mlp, convnet]}, exclude: {model: mlp}")),
               "model.plugin") == "convnet");
  CHECK(column(jobs(with_sweep("grid: {validate_every: [1, 2], clip_grad_norm: [null, 1]}, "
                               "exclude: [{validate_every: 2}, {clip_grad_norm: null}]")),
               "clip_grad_norm") == "1");
}

TEST_CASE_FIXTURE(Project, "a combination that is no valid job can be excluded") {
  const auto all =
      jobs(with_sweep("grid: {optimizer.momentum: [0, 0.9], optimizer.nesterov: [false, true]}, "
                      "exclude: [{optimizer.momentum: 0, optimizer.nesterov: true}]",
                      "optimizer: sgd"));
  CHECK(column(all, "optimizer.nesterov") == "false false true");
}

TEST_CASE_FIXTURE(Project, "an exclusion that does nothing, or too much, is reported") {
  const std::string grid = "grid: {seed: [0, 1]}, exclude: ";
  const Manifest idle = load(with_sweep(grid + "[{seed: 2}]"));
  CHECK(idle.jobs.size() == 2);
  CHECK(printed(idle).find("warning: this item of 'sweep.exclude' matches no") !=
        std::string::npos);
  refuses(with_sweep(grid + "[{sed: 1}]"), {"'seed'?"});
  refuses(with_sweep(grid + "[{seed: x}]"), {"'x'"});
  refuses(with_sweep(grid + "[1]"), {"a list of mappings"});
  refuses(with_sweep(grid + "[{}]"), {"a list of mappings"});
  refuses(with_sweep(grid + "[{epochs: 1}]"), {"with no job"});
}

}  // namespace packrun::test
