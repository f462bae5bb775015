#include "tests/unit/manifest/project.h"

namespace packrun::test {

TEST_CASE_FIXTURE(Project, "all errors come at once and in order, and good jobs are kept") {
  const Manifest manifest = load("policy: pak\n" + kHead + R"(  - name: bad
    epoch: 3
    batch_size: many
    weights: a.npz
    optimizer: {name: sgd, nesterov: true}
  - name: good
)");
  std::string lines;
  for (const Diagnostic& diagnostic : manifest.diagnostics) {
    lines += std::to_string(diagnostic.location.line);
  }
  CHECK(lines == "15678");
  CHECK(to_string(manifest.diagnostics.at(1)) ==
        (folder.path() / "study.yaml").string() +
            ":5:5: error: unknown key 'epoch'\n  did you mean 'epochs'?");
  REQUIRE(manifest.jobs.size() == 1);
  CHECK(manifest.jobs[0].name == "good");
}

TEST_CASE_FIXTURE(Project, "an unknown key gets the key that was meant") {
  for (const auto& [keys, meant] : std::vector<std::pair<std::string, std::string>>{
           {"lr: 1", "optimizer.lr"},
           {"learning_rate: 1", "optimizer.lr"},
           {"optimizer: {learning_rate: 1}", "optimizer.lr"},
           {"optimizer_lr: 1", "optimizer.lr"},
           {"optimiser: {name: sgd, lr: 1}", "optimizer"},
           {"optimizer: {type: sgd}", "optimizer.name"},
           {"Batch-Size: 1", "batch_size"},
           {"hidden: [1]", "model.hidden"},
           {"model: {hiden: [1]}", "model.hidden"},
           {"val_fraction: 0.1", "dataset.val_fraction"},
           {"dataset: {plugin: npy, trian: {x: a.npy}}", "dataset.train"},
           {"swep: {grid: {seed: [1, 2]}}", "sweep"}}) {
    refuses(with_job(keys), {":3:", "unknown key", "did you mean '" + meant + "'?"});
  }
  refuses(with_job("model.depth: 3"), {"plugin 'mlp'", "activation, hidden, note and plugin"});
  refuses(with_job("colour: {}"), {"unknown key 'colour'"});
}

TEST_CASE_FIXTURE(Project, "one mistake is one error") {
  const std::string two_jobs = "jobs: [{seed: 1}, {seed: 2}]\n";
  refuses("defaults: {modle: mlp, dataset: synthetic}\n" + two_jobs, {":1:", "'model'?"});
  refuses("default: {model: mlp, dataset: synthetic}\n" + two_jobs, {"'defaults'?"});
  refuses("defaults: [model]\n" + two_jobs, {"a mapping"});
  refuses("model: mlp\ndefaults: {dataset: synthetic}\n" + two_jobs, {"move it into a job"});
  refuses("dataset: {d: {plugin: synthetic}}\n" + with_job("dataset: d"), {"'datasets'?"});
  refuses("datasets: {d: synthetic}\n" + with_job("dataset: d"), {"'d' has no 'plugin'"});
  refuses("datasets: {d: {train: 1}}\n" + with_job("dataset: d") + "  - {dataset: d}", {":1:12:"});
  refuses(kHead + "  - model:\n    plugin: mlp\n    hidden: 1\n", {":3:5:", "indent 'plugin'"});
  refuses(kHead + "  - sweep:\n    grid: {seed: [1]}\n", {"indent 'grid'"});
  refuses("datasets: [{name: d}]\n" + with_job("dataset: d"), {"'datasets' must be"});
  refuses("plugin_path: [gone]\n" + with_job("model: own"), {"'plugin_path'", "does not exist"});
  refuses("job: [{model: mlp, dataset: synthetic}]", {"'jobs'?"});
  refuses(with_job("model: {plugin: mpl, hidden: [1], kernel: 2}"), {"'mlp'?"});
  refuses(with_job("optimizer: {name: SGD, momentum: 0.9}"), {"'sgd'?"});
  refuses(with_job("optimizer: {name: sgd, momentun: 0.9, nesterov: true}"), {"momentum'?"});
  refuses(with_job("task: evaluate, split: val"), {"train, eval or command"});
  refuses(with_job("model: broken") + "  - {model: broken}\n", {"not a shared library"});
  refuses("version: 2\nother: 1\n", {"'version' must be 1"});
}

TEST_CASE_FIXTURE(Project, "what no job uses is still checked") {
  refuses("defaults: {epochs: x}\njobs: [{model: mlp, dataset: synthetic, task: eval}]", {"'x'"});
  refuses(
      "defaults: {model: {plugin: mlp, hiden: 1}}\njobs: [{model: convnet, dataset: synthetic}]",
      {"hidden'?"});
  refuses("datasets: {d: {plugin: synthetic, trian: 1}}\n" + with_job(""), {"train'?"});
  refuses("defaults: {optimizer.momentum: 0.9}\njobs: [{model: mlp, dataset: synthetic}]",
          {"does not apply when optimizer.name is adam", "to sgd"});
}

TEST_CASE_FIXTURE(Project, "a wrong value says what was expected and what arrived") {
  refuses(with_job("batch_size: 0"), {":3:18:", "at least 1", "but is '0'"});
  refuses(with_job("shuffle: 1"), {"true or false"});
  refuses(with_job("precision: fp16"), {"fp32, tf32 or bf16"});
  refuses(with_job("epochs: {a: 1, b: 2}"), {"'epochs' must be a whole number", "a mapping"});
  refuses(with_job("epochs: {}"), {"an empty mapping"});
  refuses(with_job("model.hidden: [1, [2]]"), {"'model.hidden'", "a list"});
  refuses(with_job("save: best"), {"'save' must be a mapping", "predictions and weights"});
  refuses(with_job("validate_every: 5 minutes"), {"'10 steps'"});
  refuses(with_job("validate_every: 0 steps"), {"at least 1"});
  refuses(with_job("dataset.val_fraction: 1"), {"below 1"});
  refuses(with_job("clip_grad_norm: None"), {"write null"});
  refuses(with_job("clip_grad_norm: 0"), {"above 0"});
  refuses("policy: fixed:257\n" + with_job(""), {"1 to 256"});
  refuses("policy: fixed:0\n" + with_job(""), {"fixed:N"});
  refuses("output: a.npy\n" + with_job(""), {"a folder"});
  refuses("jobs: {model: mlp}", {"a list"});
  refuses("jobs: [fit]", {"a job must be a mapping"});
}

TEST_CASE_FIXTURE(Project, "files and plugins that are not there") {
  refuses(with_job("weights: A.npy"), {"does not exist", "/a.npy'?"});
  refuses(with_job("weights: plugin/mlp.so"), {"/plugins'?"});
  refuses(with_job("weights: plugins\\mlp.so"), {"use '/'"});
  refuses(with_job("weights: '${PACKRUN_TEST_UNSET}/a'"), {"'PACKRUN_TEST_UNSET' is not set"});
  refuses("datasets: {d: {plugin: other}}\n" + with_job("dataset: d"), {"is no dataset plugin"});
  refuses(with_job("dataset: {plugin: images}"), {"built without", "libpng-dev"});
  refuses(with_job("model: synthetic"), {"is a dataset plugin"});
  refuses("datasets: {fashion: {plugin: synthetic}}\n" + with_job("dataset: fashoin"),
          {"'fashion'?"});
  refuses("jobs:\n  - {dataset: synthetic}", {":2:5:", "'model.plugin' is missing"});
  refuses("jobs:\n  - {dataset: synthetic, model: {name: mlp}}", {"'model.plugin' is missing"});
  refuses(with_job("dataset: npy"), {"'dataset.train.x' is missing", "the inputs"});
}

TEST_CASE_FIXTURE(Project, "rules across keys") {
  refuses(with_job("epochs: 1, steps: 2"), {"cannot both be given"});
  refuses(with_job("optimizer: {name: sgd, nesterov: true}"), {"momentum above 0"});
  refuses(with_job("optimizer: {name: sgd, nesterov: true, momentum: 1, dampening: 1}"),
          {"dampening"});
  refuses(with_job("optimizer.betas: 0.9"), {"two numbers"});
  refuses(with_job("optimizer.betas: [0.9, 1]"), {"below 1"});
  refuses(with_job("schedule: step"), {"'schedule.every' is missing"});
  refuses(with_job("schedule: {name: cosine, gamma: 1}"), {"does not apply"});
  refuses(with_job("batch_size: auto"), {"task: eval"});
  refuses(with_job("split: val"), {"does not apply when task is train"});
  refuses(with_job("task: eval, optimizer: {name: sgd, lr: 1}"), {"'optimizer' does not apply"});
  refuses(with_job("task: eval, save.weights: last"), {"'save.weights' does not apply"});
  refuses(with_job("dataset.normalize: {mean: 1}"), {"both 'mean' and 'std'"});
  refuses(with_job("dataset.normalize: {mean: 1, std: 0}"), {"above 0"});
  refuses(with_job("dataset.normalize: {mean: [1, 2], std: [1, 2, 3]}"), {"2 means but 3"});
}

TEST_CASE_FIXTURE(Project, "limits on time and failures") {
  for (const std::string text :
       {"0", "0s", "-5m", "4:00", "5 parsecs", "m", "1h30", "1:2:3:4", "1-2"}) {
    refuses(with_job("timeout: '" + text + "'"), {"a duration such as 90s"});
  }
  refuses(with_job("retries: -1"), {"at least 0"});
  refuses("max_failures: 0\n" + with_job(""), {"at least 1"});
}

TEST_CASE_FIXTURE(Project, "folds and targets that contradict other keys") {
  refuses(with_job("dataset.fold: 0"), {"'dataset.fold' needs 'dataset.folds'"});
  refuses(with_job("dataset.folds: 5"), {"sweep: {grid: {dataset.fold: {range: [0, 5]}}}"});
  refuses(with_job("dataset.folds: 5, task: eval, split: val"), {"needs 'dataset.fold'"});
  CHECK(job("dataset.folds: 5, task: eval").settings.has("dataset.folds"));
  refuses(with_job("dataset.folds: 5, dataset.fold: 5"), {"no fold 5 of 5", "from 0 to 4"});
  refuses(with_job("dataset.folds: 1, dataset.fold: 0"), {"at least 2"});
  refuses(with_job("dataset.folds: 5, dataset.fold: 0, dataset.val_fraction: 0.1"),
          {"both choose"});
  for (const std::string other :
       {"dataset.target: classes", "dataset.target: input", "loss: bce", "loss: cross_entropy"}) {
    refuses(with_job("dataset.normalize_y: true, " + other), {"does not go with"});
  }
}

TEST_CASE_FIXTURE(Project, "mistakes on the command line") {
  const std::string text = with_job("") + "  - {seed: 1}\n";
  refuses(text, {"command line: error: unknown key 'lr'", "'optimizer.lr'?"}, {"lr=1"});
  refuses(text, {"command line", "'x'"}, {"epochs=x"});
  refuses(text, {"KEY=VALUE"}, {"epochs"});
  refuses(text, {"has no value"}, {"epochs="});
  refuses(text, {"quote it for the shell"}, {"model.hidden=[64,"});
  refuses(text, {"[A, B]"}, {"model.hidden=64,64"});
  refuses(text, {"--output"}, {"output=a"});
  refuses(text, {"does not apply"}, {"optimizer.momentum=0.9"});
}

}  // namespace packrun::test
