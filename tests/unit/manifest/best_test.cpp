// `from: {job, best, mean_over}`.
#include <set>

#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

const std::string kSearch = R"(
datasets:
  blobs: {plugin: synthetic, val_fraction: 0.2}
  whole: {plugin: synthetic, train: 77, normalize: none}
defaults: {dataset: blobs, optimizer.lr: 0.5, epochs: 9, seed: 7, timeout: 60}
jobs:
  - name: cv
    model: convnet
    optimizer: {name: sgd, momentum: 0.9}
    steps: 30
    timeout: 10
    sweep:
      zip: {optimizer.lr: [0.1, 0.2], dataset.normalize: [standard, unit]}
      grid: {seed: [0, 1, 2]}
)";

const std::string kOverSeeds = "from: {job: cv, best: val_loss, mean_over: [seed]}";

std::string with_refit(const std::string& keys) {
  return kSearch + "  - {name: refit, " + keys + "}\n";
}

/// What each deferred job becomes for each winner.
std::vector<Job> variants_of(const Manifest& manifest) {
  REQUIRE(printed(manifest).empty());
  std::map<size_t, std::vector<Job>> by_index;
  for (size_t number = 0; const Selection& selection : manifest.selections.all) {
    std::set<std::string> groups;
    for (const size_t index : selection.candidates) {
      const bool is_deferred = by_index.contains(index);
      for (const Job& winner : is_deferred ? by_index[index] : std::vector{manifest.jobs[index]}) {
        if (groups.insert(manifest.group_of(selection, winner)).second) {
          for (const auto& [made, job] : manifest.resolve(number, index, winner)) {
            by_index[made].push_back(job);
          }
        }
      }
    }
    ++number;
  }
  std::vector<Job> all;
  for (const auto& [index, jobs] : by_index) {
    all.insert(all.end(), jobs.begin(), jobs.end());
  }
  return all;
}

}  // namespace

TEST_CASE_FIXTURE(Project, "a refit is one job, which takes the winner's settings") {
  const Manifest manifest = load(with_refit(kOverSeeds));
  const std::vector<Job> refits = variants_of(manifest);
  CHECK(column(manifest.jobs, "save.weights") == "none none none none none none none");
  CHECK(column(refits, "optimizer.lr") == "0.1 0.2");
  CHECK(column(refits, "optimizer.momentum") == "0.9 0.9");
  CHECK(column(refits, "dataset.normalize") == "standard unit");
  CHECK(column(refits, "dataset") == "blobs blobs");
  CHECK(column(refits, "model.plugin") == "convnet convnet");
  CHECK(column(refits, "steps") == "30 30");
  CHECK(column(refits, "epochs") == "- -");
  CHECK(column(refits, "seed") == "7 7");
  CHECK(refits[0].settings.get<double>("timeout") == 60);
  CHECK(column(refits, "parent") == "- -");

  const Job& placeholder = manifest.selections.deferred.at(6).placeholder;
  CHECK(column({placeholder}, "optimizer.lr") == "-");
  CHECK(column({placeholder}, "from.best") == "val_loss");
  REQUIRE(manifest.dependencies.size() == 1);
  CHECK(manifest.dependencies[0].ranks);
  CHECK(manifest.dependencies[0].earlier.size() == 6);
}

TEST_CASE_FIXTURE(Project, "a refit's id names its winner, and not the other candidates") {
  const auto ids = [&](const std::string& axes, const std::string& own = "") {
    Texts all;
    for (const Job& job : variants_of(load(kHead + "  - {name: cv, sweep: {grid: {" + axes +
                                           "}}}\n  - {" + own + kOverSeeds + "}\n"))) {
      all.push_back(job.id);
    }
    return all;
  };
  const Texts before = ids("epochs: [1, 2], seed: [0, 1]");
  const Texts after = ids("seed: [5, 0, 1], epochs: [3, 2, 1]");
  CHECK(before == Texts{after[2], after[1]});
  const Texts overridden = ids("epochs: [1, 2], seed: [0, 1]", "epochs: 5, ");
  CHECK(overridden[0] != overridden[1]);
  CHECK(ids("epochs: [2, 1], seed: [0, 1]", "epochs: 5, ")[0] == overridden[1]);
}

TEST_CASE_FIXTURE(Project, "what a refit states wins over the winner") {
  const auto refits = [&](const std::string& keys, const Texts& overrides = {}) {
    return variants_of(load(with_refit(kOverSeeds + ", " + keys), overrides));
  };
  CHECK(column(refits("task: train, epochs: 4"), "steps") == "- -");
  CHECK(column(refits("optimizer.nesterov: true"), "optimizer.name") == "sgd sgd");
  CHECK(column(refits("validate_every: 3"), "validate_every") == "3 steps 3 steps");
  const std::vector<Job> adamw = refits("optimizer: adamw");
  CHECK(column(adamw, "optimizer.lr") == "0.1 0.2");
  CHECK(column(adamw, "optimizer.weight_decay") == "0.01 0.01");
  CHECK(column(refits("sweep: {grid: {seed: [3, 4]}}"), "seed") == "3 3 4 4");
  CHECK(column(refits("steps: 50", {"steps=2"}), "steps") == "2 2");

  CHECK(column(refits("dataset: blobs"), "dataset.normalize") == "standard unit");
  const std::vector<Job> whole = refits("dataset: whole");
  CHECK(column(whole, "dataset") == "whole whole");
  CHECK(column(whole, "dataset.train") == "77 77");
  CHECK(column(whole, "dataset.normalize") == "standard unit");
  CHECK(whole[0].settings.get<double>("dataset.val_fraction") == 0);
  CHECK(column(refits("dataset: {plugin: synthetic, normalize: none}"), "dataset.normalize") ==
        "none none");
}

TEST_CASE_FIXTURE(Project, "a refit over folds holds none out, unless it says which") {
  const auto study = [&](const std::string& keys, const std::string& averaged = "dataset.fold") {
    return load(
        "datasets: {a: {plugin: synthetic, folds: 3}, b: {plugin: synthetic, folds: 4, fold: 0}}\n"
        "defaults: {model: mlp, dataset: a, save.weights: best}\njobs:\n"
        "  - {name: cv, sweep: {grid: {dataset.fold: [0, 1, 2], seed: [0, 1]}}}\n"
        "  - {from: {job: cv, best: val_loss, mean_over: " +
        averaged + "}, " + keys + "}\n");
  };
  for (const char* keys : {"epochs: 2", "epochs: 2, dataset: a", "steps: 9, dataset: b"}) {
    const std::vector<Job> refits = variants_of(study(keys));
    CHECK(column(refits, "dataset.folds") == "- -");
    CHECK(column(refits, "dataset.fold") == "- -");
    CHECK(column(refits, "save.weights") == "last last");
  }
  CHECK(column(variants_of(study("dataset.val_fraction: 0.1")), "save.weights") == "best best");
  CHECK(column(variants_of(study("sweep: {grid: {dataset.fold: [0, 1]}}")), "dataset.folds") ==
        "3 3 3 3");
  CHECK(printed(study("task: train")).find("its own 'epochs'") != std::string::npos);
}

TEST_CASE_FIXTURE(Project, "an anchor that the candidates use too does not undo their sweep") {
  const std::vector<Job> refits = variants_of(
      load("x-common: &common {model: mlp, dataset: synthetic, batch_size: 5}\n"
           "x-long: &long {epochs: 40}\njobs:\n"
           "  - {<<: *common, name: cv, sweep: {grid: {batch_size: [1, 2], seed: [0, 1]}}}\n"
           "  - {<<: [*common, *long], " +
           kOverSeeds + "}\n"));
  CHECK(column(refits, "batch_size") == "1 2");
  CHECK(column(refits, "epochs") == "40 40");
}

TEST_CASE_FIXTURE(Project, "a refit drops what needs validation data that it lacks") {
  const Texts patient{"early_stop={method: patience, patience: 2}", "save.weights=best"};
  const std::vector<Job> kept = variants_of(load(with_refit(kOverSeeds), patient));
  CHECK(column(kept, "early_stop.patience") == "2 2");
  CHECK(column(kept, "save.weights") == "best best");

  const std::vector<Job> dropped =
      variants_of(load(with_refit(kOverSeeds + ", dataset: whole, epochs: 3"), patient));
  CHECK(column(dropped, "early_stop.method") == "none none");
  CHECK(column(dropped, "early_stop.metric") == "- -");
  CHECK(column(dropped, "save.weights") == "last last");
  const Manifest endless = load(with_refit(kOverSeeds + ", dataset: whole"), patient);
  CHECK(printed(endless).find("error: validation chose how long") != std::string::npos);
  CHECK(column(variants_of(load(with_refit(kOverSeeds), {"early_stop=asha"})),
               "early_stop.method") == "none none");
  const Texts halved{"early_stop={method: asha, metric: val_accuracy}", "save.weights=best"};
  CHECK(column(variants_of(load(with_refit(kOverSeeds), halved)), "early_stop.metric") ==
        "val_accuracy val_accuracy");
}

TEST_CASE_FIXTURE(Project, "without mean_over the best job is a parent") {
  const Manifest manifest = load(with_refit("task: eval, from.job: cv, from.best: val_loss"));
  const std::vector<Job> scores = variants_of(manifest);
  CHECK(column(manifest.jobs, "save.weights") == "last last last last last last -");
  CHECK(column(scores, "parent.seed") == "0 1 2 0 1 2");
  CHECK(scores[4].settings.get<std::string>("parent") == manifest.jobs[4].id);
  CHECK(manifest.selections.saved_in_case.size() == 6);
  CHECK(load(with_refit("from: {job: cv, best: val_loss}") + "  - {from: cv}\n")
            .selections.saved_in_case.empty());
}

TEST_CASE_FIXTURE(Project, "entries may follow a refit, and search on from it") {
  const Manifest manifest =
      load(with_refit(kOverSeeds + ", sweep: {grid: {batch_size: [8, 16], seed: [0, 1]}}") +
           "  - {name: last, from: {job: refit, best: val_loss, mean_over: seed}, dataset: whole}\n"
           "  - {name: score, task: eval, from: last}\n");
  const std::vector<Job> all = variants_of(manifest);
  REQUIRE(manifest.jobs.size() == 6 + 4 + 1 + 1);
  REQUIRE(all.size() == 8 + 4 + 4);
  const std::vector<Job> last(all.begin() + 8, all.begin() + 12);
  CHECK(column(last, "batch_size") == "8 8 16 16");
  CHECK(column(last, "dataset.normalize") == "standard unit standard unit");
  CHECK(column(last, "save.weights") == "last last last last");
  CHECK(all[15].settings.get<std::string>("parent") == last[3].id);
}

TEST_CASE_FIXTURE(Project, "a refit of fine-tuned jobs starts from their parent") {
  const Manifest manifest =
      load(kHead + "  - {name: base, sweep: {grid: {epochs: [1, 2]}}}\n" +
           "  - {name: cv, from: base, sweep: {grid: {seed: [0, 1]}}}\n  - {" + kOverSeeds + "}\n");
  const std::vector<Job> refits = variants_of(manifest);
  CHECK(column(refits, "parent") == manifest.jobs[0].id + " " + manifest.jobs[1].id);
  CHECK(column(refits, "parent.epochs") == "1 2");
  CHECK(manifest.dependencies.back().earlier.size() == 6);
}

TEST_CASE_FIXTURE(Project, "validation covers every winner with a few examples") {
  const auto stages = [&](const std::string& momenta, const std::string& last) {
    const std::string rates = "{range: [1, 16]}, seed: [0, 1]";
    return load(kHead + "  - {name: a, optimizer: sgd, sweep: {grid: {optimizer.momentum: " +
                momenta + ", optimizer.lr: " + rates + "}}}\n" +
                "  - {name: cv, from: {job: a, best: val_loss, mean_over: seed}, sweep: {grid: "
                "{optimizer.weight_decay: " +
                rates + "}}}\n  - {" + last + kOverSeeds + "}\n");
  };
  const Manifest sound = stages("[0.9, 0.5]", "optimizer.nesterov: true, ");
  REQUIRE(printed(sound).empty());
  const DeferredJob& last = sound.selections.deferred.rbegin()->second;
  CHECK(last.examples.size() < 10);
  for (const char* key : {"optimizer.lr", "optimizer.momentum", "optimizer.weight_decay"}) {
    CHECK(column({last.placeholder}, key) == "-");
  }
  CHECK(printed(stages("[0.9, 0.5, 0]", "optimizer.nesterov: true, ")).find("needs a momentum") !=
        std::string::npos);
  CHECK(printed(stages("[0.9]", "sweep: {exclude: [{optimizer.lr: 13}]}, ")).empty());
}

TEST_CASE_FIXTURE(Project, "a refit does not save what a later entry asks of its candidates") {
  const Manifest manifest = load(with_refit(kOverSeeds) + "  - {task: eval, from: cv}\n");
  CHECK(column(variants_of(manifest), "save.weights") == "none none");
}

TEST_CASE_FIXTURE(Project, "a later stage waits for every parent that it may start from") {
  const Manifest manifest =
      load(kHead + "  - {name: base, sweep: {grid: {optimizer.lr: [0.1, 0.2, 0.3]}}}\n" +
           "  - {name: cv, from: {job: base, best: val_loss}, sweep: {grid: {seed: [0, 1]}}}\n" +
           "  - {" + kOverSeeds + "}\n");
  CHECK(manifest.dependencies.back().earlier == std::vector<size_t>{0, 1, 2, 3, 4});
}

TEST_CASE_FIXTURE(Project, "twin entries make distinct jobs") {
  std::set<std::string> ids;
  for (const Job& job : variants_of(
           load(with_refit(kOverSeeds) + "  - {optimizer.lr: 0.1, " + kOverSeeds + "}\n"))) {
    ids.insert(job.id);
  }
  CHECK(ids.size() == 4);
}

TEST_CASE_FIXTURE(Project, "twin refits have the same ids whichever is decided first") {
  std::string text =
      kHead + "  - {name: a, sweep: {grid: {optimizer.lr: [0.1, 0.2, 0.3], seed: [0, 1]}}}\n";
  for (const std::string name : {"b", "c"}) {
    text += "  - {name: " + name +
            ", from: {job: a, best: val_loss, mean_over: seed}, sweep: {grid: {seed: [2, 3]}}}\n";
  }
  text += "  - {from: {job: b, best: val_loss, mean_over: seed}}\n";
  text += "  - {from: {job: c, best: val_loss, mean_over: seed}}\n";
  const auto ids = [&](const std::vector<size_t>& order) {
    const Manifest manifest = load(text);
    std::map<size_t, std::string> by_index;
    for (const size_t stage : order) {
      // The third rate is in no example.
      const auto [index, winner] = *manifest.resolve(stage, 4, manifest.jobs[4]).begin();
      const auto [last, refit] = *manifest.resolve(stage + 2, index, winner).begin();
      by_index[last] = refit.id;
    }
    return by_index;
  };
  CHECK(ids({0, 1}) == ids({1, 0}));
  CHECK(ids({1}).at(11) == ids({0, 1}).at(11));
}

TEST_CASE_FIXTURE(Project, "a mistake in from.best is one error") {
  const auto from = [](const std::string& keys) { return with_refit("from: {" + keys + "}"); };
  refuses(from("job: vc, best: val_loss"), {"no entry"});
  refuses(from("job: [], best: val_loss"), {"names no entry"});
  refuses(from("best: val_loss"), {"'from.job' is missing"});
  refuses(from("job: cv, mean_over: [seed]"), {"'from.best' is missing"});
  refuses(from("job: cv, bets: val_loss"), {"'from.bets'", "'best'?"});
  refuses(from("job: cv, best: rmse"), {"'val_rmse'?"});
  refuses(from("job: cv, best: val_los"), {"'val_loss'?"});
  refuses(from("job: cv, best: val_reward"), {"max:val_reward"});
  refuses(from("job: cv, best: [val_loss]"), {"'from.best'"});
  refuses(from("job: cv, best: val_loss, mean_over: []"), {"at least one key"});
  refuses(from("job: cv, best: val_loss, mean_over: [sead]"), {"does not sweep", "'seed'?"});
  refuses(from("job: cv, best: val_loss, mean_over: [lr]"), {"'optimizer.lr'?"});
  refuses(from("job: cv, best: val_loss, mean_over: [batch_size]"), {"it sweeps"});
  refuses(from("job: cv, best: val_loss, across: [loss]"), {"keys of the data set"});
  refuses(with_refit("from: [{job: cv, best: val_loss}]"), {"job: [NAME, ...]"});
  refuses(with_refit(kOverSeeds + ", task: eval"), {"no weights to evaluate"});
  refuses(with_refit(kOverSeeds + ", optimizer.betas: [0.9, 0.9]"), {"optimizer.betas"});
  refuses(with_refit(kOverSeeds + ", model.kernle: 1"), {"'model.kernel'?"});
  refuses(with_refit("task: eval, from: cv") + "  - {from: {job: refit, best: test_loss}}\n",
          {"jobs that train"});
}

TEST_CASE_FIXTURE(Project, "groups of other sizes are refused, and groups of one get a warning") {
  const auto warning = [&](const std::string& sweep) {
    return printed(
        load(kHead + "  - {name: cv, sweep: {" + sweep + "}}\n  - {" + kOverSeeds + "}"));
  };
  CHECK(warning("grid: {seed: [0, 1], epochs: [1, 2]}, exclude: [{seed: 1, epochs: 2}]")
            .find("error: 1 of the 2 settings of 'cv' have fewer") != std::string::npos);
  CHECK(warning("zip: {seed: [0, 1], epochs: [1, 2]}").find("over one job") != std::string::npos);
}

TEST_CASE_FIXTURE(Project, "groups that only one winner makes unequal are refused") {
  const auto study = [](const std::string& rate) {
    const std::string from = "from: {job: a, best: val_loss, mean_over: seed}, ";
    return kHead + "  - {name: a, sweep: {grid: {optimizer.lr: [0.1, 0.2, 0.3], seed: [0, 1]}}}\n" +
           "  - {name: cv, " + from + "sweep: {grid: {seed: [2, 3]}}}\n" + "  - {name: cv, " +
           from + "optimizer.lr: " + rate + ", sweep: {grid: {seed: [4, 5]}}}\n  - {" + kOverSeeds +
           "}\n";
  };
  CHECK(printed(load(study("0.4"))).empty());
  refuses(study("0.3"), {"have fewer than the 4 jobs"});
}

}  // namespace packrun::test
