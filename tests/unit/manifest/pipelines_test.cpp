// `from`, `after` and the keys of `early_stop`.
#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

using Places = std::vector<size_t>;

const std::string kFit =
    kHead + "  - {name: fit, model: convnet, sweep: {grid: {seed: [0, 1], model.kernel: [3]}}}\n";

std::string with_child(const std::string& keys) {
  return kFit + "  - {name: child, " + keys + "}\n";
}

}  // namespace

TEST_CASE_FIXTURE(Project, "from makes a job for each parent, with its model") {
  const Manifest manifest =
      load(with_child("task: eval, from: fit, sweep: {grid: {split: [val, test]}}"));
  REQUIRE(printed(manifest).empty());
  const std::vector<Job>& all = manifest.jobs;
  CHECK(column(all, "model.plugin") == "convnet convnet convnet convnet convnet convnet");
  CHECK(column(all, "model.kernel") == "3 3 3 3 3 3");
  CHECK(column(all, "save.weights") == "last last - - - -");
  CHECK(column(all, "from") == "- - fit fit fit fit");
  CHECK(column(all, "split") == "- - val test val test");
  CHECK(column(all, "parent.seed") == "- - 0 0 1 1");
  CHECK(column(all, "parent.model.kernel") == "- - - - - -");
  CHECK(all[5].settings.get<std::string>("parent") == all[1].id);
  REQUIRE(manifest.dependencies.size() == 2);
  CHECK(manifest.dependencies[1].earlier == Places{1});
  CHECK(manifest.dependencies[1].later == Places{4, 5});
  CHECK(manifest.dependencies[1].needs_weights);
  CHECK(all[0].id == jobs(kFit)[0].id);
}

TEST_CASE_FIXTURE(Project,
                  "a child's id follows its parent's id and kind of weights, and no name") {
  const auto id_of = [&](const std::string& parent, const std::string& name = "a") {
    return jobs(kHead + "  - {name: " + name + ", " + parent + "}\n  - {from: " + name + "}\n")
        .back()
        .id;
  };
  const std::string id = id_of("seed: 1");
  CHECK(id == "02030b6bee351888");
  CHECK(id == id_of("seed: 1, save.weights: last, device: cpu", "b"));
  CHECK(id == id_of("sweep: {grid: {seed: [0, 1]}}"));
  CHECK(id != id_of("seed: 2"));
  CHECK(id != id_of("seed: 1, save.weights: best"));
}

TEST_CASE_FIXTURE(Project, "a parent's model wins over defaults, and the child's keys over both") {
  const auto all = jobs(R"(
x-common: &common {model: convnet, weights: a.npy}
defaults: {model: {plugin: mlp, hidden: 4, activation: tanh}, dataset: synthetic, weights: b.npy}
jobs:
  - {name: fit, model.hidden: 8, sweep: {grid: {model.activation: [relu]}}}
  - {from: fit}
  - {<<: *common, from: fit, model.activation: tanh}
  - {from: fit, model: mlp, seed: 1}
)");
  CHECK(column(all, "model.hidden") == "[8] [8] [8] [8]");
  CHECK(column(all, "model.activation") == "relu relu tanh relu");
  CHECK(column(all, "parent.model.activation") == "- - relu -");
  CHECK(column(all, "weights") == "b.npy - - -");
  const auto overridden = jobs(with_child("from: fit"), {"model=mlp", "model.hidden=2"});
  CHECK(column(overridden, "model.hidden") == "[2] [2] [2] [2]");
}

TEST_CASE_FIXTURE(Project, "a child that names no data set has its parent's") {
  const auto all = jobs(R"(
datasets: {a: {plugin: synthetic, train: 1}, b: {plugin: synthetic, train: 2}}
jobs:
  - {name: fit, model: mlp, dataset.normalize: unit, sweep: {grid: {dataset: [a, b]}}}
  - {from: fit, dataset.test: 5, dataset.normalize: {mean: 0, std: 1}}
  - {from: fit, dataset: synthetic}
)");
  CHECK(column(all, "dataset") == "a b a b synthetic synthetic");
  CHECK(column(all, "dataset.train") == "1 2 1 2 0 0");
  CHECK(column(all, "dataset.test") == "0 0 5 5 0 0");
  CHECK(column(all, "dataset.normalize") == "unit unit - - - -");
  CHECK(column(all, "parent.dataset") == "- - a b a b");
}

TEST_CASE_FIXTURE(Project, "a child holds out what its parent did, if they name one data set") {
  const auto all = jobs(R"(
datasets: {a: {plugin: synthetic, folds: 3, fold: 0}, b: {plugin: synthetic, folds: 2, fold: 0}}
defaults: {model: mlp, dataset: a}
jobs:
  - {name: fit, dataset.split_seed: 7, sweep: {grid: {dataset.fold: [1, 2]}}}
  - {from: fit, task: eval, split: val}
  - {from: fit, dataset: a}
  - {from: fit, dataset.fold: 0}
  - {from: fit, dataset: b}
)");
  CHECK(column(all, "dataset.fold") == "1 2 1 2 1 2 0 0 0 0");
  CHECK(column(all, "dataset.split_seed") == "7 7 7 7 7 7 7 7 0 0");
}

TEST_CASE_FIXTURE(Project, "a child has its parent's loss, and loads all its tensors") {
  const auto all = jobs(R"(
defaults: {model: mlp, dataset: synthetic, weights: a.npy, weights_skip: fc.*, loss: mse}
jobs:
  - {name: fit, loss: mae}
  - {from: fit, task: eval}
  - {from: fit, loss: bce, weights_skip: head.*}
)");
  CHECK(column(all, "loss") == "mae mae bce");
  CHECK(column(all, "weights_skip") == R"(["fc.*"] - ["head.*"])");
}

TEST_CASE_FIXTURE(Project, "entries may be written in any order, and form chains") {
  const Manifest manifest = load(kHead + R"(
  - {name: last, after: [score, other], seed: 9}
  - {name: score, task: eval, from: [tune, other]}
  - {name: tune, from: fit, sweep: {grid: {epochs: [2]}}}
  - {name: other, seed: 5}
  - {name: fit, sweep: {grid: {seed: [0, 1]}, exclude: {seed: 0}}}
)");
  REQUIRE(printed(manifest).empty());
  CHECK(column(manifest.jobs, "from") == "- fit - tune other -");
  CHECK(column(manifest.jobs, "parent.epochs") == "- - - 2 - -");
  CHECK(column(manifest.jobs, "parent.parent.seed") == "- - - 1 - -");
  CHECK(column(manifest.jobs, "save.weights") == "last last last - - none");
  const Dependency& wait = manifest.dependencies.at(3);
  CHECK(wait.name == "score");
  CHECK(wait.earlier == Places{3, 4});
  CHECK(wait.later == Places{5});
  CHECK_FALSE(wait.needs_weights);
  CHECK(manifest.jobs.back().id == job("seed: 9").id);
}

TEST_CASE_FIXTURE(Project, "a job that two entries hold is a parent for both") {
  const Manifest manifest = load(kHead + R"(
  - {name: a}
  - {name: b, after: a, sweep: {grid: {seed: [0, 1]}}}
  - {task: eval, from: b}
)");
  CHECK(manifest.jobs.size() == 4);
  CHECK(manifest.dependencies.at(0).later == Places{1});
  CHECK(manifest.dependencies.at(1).earlier == Places{0});
}

TEST_CASE_FIXTURE(Project, "a mistake in a pipeline is one error") {
  refuses(with_child("from: fti"), {":4:", "no entry", "'fit'?"});
  refuses(with_child("after: [fit, nothing]"), {"'nothing'"});
  refuses(with_child("from: child"), {"cycle: 'child' -> 'child'"});
  refuses(kHead + "  - {name: a, after: c}\n  - {name: b, from: a}\n  - {name: c, from: b}\n",
          {"cycle: 'a' -> 'c' -> 'b' -> 'a'"});
  refuses(with_child("from: [[fit]]"), {"the name of an entry"});
  refuses(with_child("form: fit"), {"'from'?"});
  refuses(with_child("from: fit, weights: a.npy"), {"cannot both"});
  refuses(with_child("from: fit, model: mlp"), {"its parent's model"});
  refuses(with_child("from: fit, model.kernle: 1"), {"'model.kernel'?"});
  refuses(with_child("from: fit, sweep: {grid: {seed: {range: [0, 500_000]}}}"), {"limit"});
  refuses(with_child("task: eval") + "  - {from: child}\n", {"jobs that train"});
  refuses(kHead + "  - {name: a, epochs: 0}\n  - {from: a}\n", {"'epochs'"});
  refuses(kFit, {"directly in an item"}, {"from=fit"});
}

TEST_CASE_FIXTURE(Project, "early_stop") {
  const Job asha = job("early_stop: asha");
  CHECK(asha.settings.get<std::string>("early_stop.metric") == "val_loss");
  CHECK(asha.settings.get<int64_t>("early_stop.reduction") == 3);
  CHECK(asha.id != job("").id);
  CHECK(job("early_stop: {method: asha, reduction: 2}", {"early_stop=none"}).id == job("").id);
  job("early_stop: {method: patience, patience: 1, metric: 'max:val_reward'}");
  CHECK(job("save.weights: best").id == job("").id);
  CHECK(job("save.weights: best, early_stop.metric: val_accuracy").id != job("").id);
  CHECK(job("early_stop: {method: asha, metric: val_accuracy}", {"early_stop=none"}).id ==
        job("").id);
  refuses(with_job("early_stop.metric: val_accuracy"), {"does not apply"});
  refuses(with_job("early_stop: {patience: 2}"), {"set early_stop.method to patience"});
  refuses(with_job("early_stop: patience"), {"'early_stop.patience' is missing"});
  refuses(with_job("early_stop: {method: asha, reduction: 1}"), {"at least 2"});
  refuses(with_job("early_stop: {method: asha, metric: test_loss}"), {"while a job trains"});
  refuses(with_job("early_stop: {method: asha, metric: val_wibble}"), {"max:val_wibble"});
  refuses(with_job("task: eval, early_stop: asha"), {"when task is eval"});
}

}  // namespace packrun::test
