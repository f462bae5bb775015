// Defaults, layers, paths, plugins and ids.
#include <cstdlib>

#include "runner/job/job_keys.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "tests/unit/manifest/project.h"

namespace packrun::test {

namespace fs = std::filesystem;

namespace {

std::string all_settings(const Job& job) {
  std::string text;
  for (const auto& [key, value] : job.settings.flatten()) {
    text += key + "=" + display_text(value) + " ";
  }
  return text;
}

}  // namespace

TEST_CASE_FIXTURE(Project, "every default is filled in") {
  const std::string dataset =
      "dataset=synthetic dataset.channels_last=false dataset.classes=10 "
      "dataset.normalize_y=false dataset.plugin=synthetic "
      "dataset.split_seed=0 dataset.test=0 dataset.train=0 dataset.val_fraction=0 ";
  const std::string model = "model.activation=relu model.hidden=[256] model.plugin=mlp ";
  CHECK(all_settings(job("")) ==
        "accumulate=1 augment.crop_padding=0 augment.flip=false augment.mixup=0 batch_size=32 "
        "checkpoint_every=300 compile=auto " +
            dataset +
            "deterministic=true device=auto drop_last=false early_stop.method=none epochs=1 "
            "fuse=auto "
            "hang_timeout=600 ignore_index=-100 label_smoothing=0 " +
            model +
            "optimizer.amsgrad=false optimizer.betas=[0.9,0.999] optimizer.eps=1e-08 "
            "optimizer.lr=0.001 optimizer.maximize=false optimizer.name=adam "
            "optimizer.weight_decay=0 precision=fp32 retries=0 save.predictions=false "
            "save.weights=none "
            "schedule.name=constant schedule.warmup_steps=0 seed=0 share=auto shuffle=true "
            "task=train threads=1 validate_every=1 epoch ");
  CHECK(
      all_settings(job("task: eval")) ==
      "batch_size=auto checkpoint_every=300 compile=auto " + dataset +
          "deterministic=true device=auto fuse=auto hang_timeout=600 ignore_index=-100 "
          "label_smoothing=0 " +
          model +
          "precision=fp32 retries=0 save.predictions=false seed=0 share=auto split=test task=eval "
          "threads=1 ");
  CHECK(job("optimizer: adamw").settings.get<double>("optimizer.weight_decay") == 0.01);
}

TEST_CASE_FIXTURE(Project, "durations become seconds, and leave the id alone") {
  const std::map<std::string, double> seconds{
      {"90", 90},          {"90s", 90},         {"250ms", 0.25},
      {"30M", 1800},       {"1h 30m", 5400},    {"1h30m", 5400},
      {"2.5 hours", 9000}, {"04:00:00", 14400}, {"1-12:00:00", 129600}};
  for (const auto& entry : seconds) {
    CAPTURE(entry.first);
    const Job limited = job("retries: 2, checkpoint_every: 1m, timeout: '" + entry.first + "'");
    CHECK(limited.settings.get<double>("timeout") == entry.second);
    CHECK(limited.id == job("").id);
  }
}

TEST_CASE("each default has its key's type") {
  for (const JobKey& key : job_keys()) {
    const Parameter& parameter = key.parameter;
    CAPTURE(parameter.name);
    if (const Value& value = parameter.default_value;
        !value.is_none() && key.syntax == Syntax::plain) {
      const Value& item = parameter.is_list ? value.as<Value::List>().at(0) : value;
      CHECK(item.data.index() == static_cast<size_t>(parameter.type) + 1);
    }
  }
}

TEST_CASE_FIXTURE(Project, "top-level keys") {
  const Manifest plain = load(with_job("") + "  - {seed: 1, x-note: {a: b}}\n");
  CHECK(plain.name == "study");
  CHECK(plain.output == fs::current_path() / "runs/study");
  CHECK(plain.policy == "pack");
  CHECK(plain.jobs.at(1).name == "job-2");
  const Manifest full = load("version: 1\noutput: out/a\npolicy: fixed:4\n" + with_job(""));
  CHECK(full.output == fs::canonical(folder.path()) / "out/a");
  CHECK(full.policy == "fixed:4");
  CHECK(load("name: ../a\n" + with_job("")).output == fs::current_path() / "runs/.._a");
  CHECK(load("name: ..\n" + with_job("")).output == fs::current_path() / "runs/_..");
}

TEST_CASE_FIXTURE(Project, "defaults < job < sweep < command line, key by key") {
  const auto all = jobs(R"(
defaults: {model: mlp, dataset: synthetic, seed: 1, threads: 1, optimizer: {lr: 1, eps: 1}}
jobs:
  - {seed: 2, threads: 2, optimizer: {lr: 2}, sweep: {grid: {seed: [3], threads: [3]}}}
)",
                        {"threads=5", "threads=4", "model.hidden=[1, 2]", "model.note=a: b #c"});
  CHECK(column(all, "optimizer.eps") == "1");
  CHECK(column(all, "optimizer.lr") == "2");
  CHECK(column(all, "seed") == "3");
  CHECK(column(all, "threads") == "4");
  CHECK(column(all, "model.hidden") == "[1,2]");
  CHECK(column(all, "model.note") == "a: b #c");
}

TEST_CASE_FIXTURE(Project, "a job inherits only the keys that apply to it") {
  const auto all = jobs(R"(
defaults:
  model: {plugin: mlp, activation: tanh}
  dataset: synthetic
  optimizer: {name: sgd, lr: 0.1, momentum: 0.9}
  schedule: {name: step, every: 2}
  epochs: 5
  split: val
  save: {weights: last, predictions: true}
jobs:
  - {model: convnet, optimizer: adam, schedule: cosine}
  - {steps: 10}
  - {task: eval}
)",
                        {"shuffle=false"});
  CHECK(column(all, "model.activation") == "- tanh tanh");
  CHECK(column(all, "optimizer.lr") == "0.1 0.1 -");
  CHECK(column(all, "optimizer.momentum") == "- 0.9 -");
  CHECK(column(all, "schedule.every") == "- 2 steps -");
  CHECK(column(all, "epochs") == "5 - -");
  CHECK(column(all, "split") == "- - val");
  CHECK(column(all, "shuffle") == "false false -");
  CHECK(column(all, "save.weights") == "last last -");
}

TEST_CASE_FIXTURE(Project, "the command line may change what the other keys depend on") {
  CHECK_FALSE(job("optimizer: {name: sgd, momentum: 0.9}", {"optimizer=adam"})
                  .settings.has("optimizer.momentum"));
  CHECK_FALSE(job("epochs: 3", {"task=eval"}).settings.has("epochs"));
  CHECK_FALSE(job("task: eval", {"epochs=3"}).settings.has("epochs"));
  CHECK_FALSE(job("steps: 3", {"epochs=2"}).settings.has("steps"));
  CHECK_FALSE(job("weights: gone.pt", {"weights=null"}).settings.has("weights"));
}

TEST_CASE_FIXTURE(Project, "an interval is canonical text, by default in the job's unit") {
  CHECK(column({job("validate_every: 2"), job("validate_every: 1, steps: 9"), job("steps: 9"),
                job("validate_every: 1e3 Step"), job("validate_every: 1epochs")},
               "validate_every") == "2 epochs 1 step 1 epoch 1000 steps 1 epoch");
}

TEST_CASE_FIXTURE(Project, "named datasets") {
  const auto all = jobs(R"(
datasets:
  files: {plugin: npy, train: {x: a.npy}, val_fraction: 0.1, normalize: standard}
  unused: {plugin: npy, train: {x: elsewhere.npy}}
defaults:
  model: mlp
  dataset: {plugin: npy, train: {x: b.npy}, test: {x: b.npy}}
  dataset.val_fraction: 0.5
  dataset.split_seed: 7
jobs:
  - {dataset: files}
  - {dataset: files, dataset.val_fraction: 0.2, dataset.normalize: {mean: 0.5, std: [1, 2]}}
  - {dataset: {plugin: npy, train: {x: a.npy}}}
  - {dataset: {plugin: synthetic, train: 5}}
  - {dataset.val_fraction: 0.3, sweep: {grid: {dataset: [files, {plugin: synthetic}]}}}
)");
  CHECK(column(all, "dataset") == "files files npy synthetic files synthetic");
  CHECK(column(all, "dataset.train.x") == "a.npy a.npy a.npy - a.npy -");
  CHECK(column(all, "dataset.test.x") == "- - b.npy - - -");
  CHECK(column(all, "dataset.val_fraction") == "0.1 0.2 0.5 0.5 0.3 0.3");
  CHECK(column(all, "dataset.split_seed") == "7 7 7 7 7 7");
  CHECK(column(all, "dataset.normalize") == "standard - - - standard -");
  CHECK(column(all, "dataset.normalize.mean") == "- [0.5] - - - -");
}

TEST_CASE_FIXTURE(Project, "a file parameter is text beside the one that its plugin names") {
  CHECK(job("dataset: {plugin: npy, train: {path: a.npy, x: images}}")
            .settings.get<std::string>("dataset.train.x") == "images");
  refuses(with_job("dataset: {plugin: npy, train: {x: images}}"), {"does not exist"});
  refuses(with_job("dataset: {plugin: npy, train: {pth: a.npy, x: images}}"), {"train.path'?"});
}

TEST_CASE_FIXTURE(Project, "paths keep their spelling, and resolve from the manifest") {
  const fs::path root = fs::canonical(folder.path());
  ::setenv("PACKRUN_TEST_DATA", root.c_str(), 1);
  ::setenv("HOME", root.c_str(), 1);
  for (const std::string written :
       {"a.npy", "./plugins/../a.npy", "~/a.npy", "${PACKRUN_TEST_DATA}/a.npy"}) {
    CHECK(job("weights: '" + written + "'").settings.get<Path>("weights") ==
          Path{written, root / "a.npy"});
  }
  fs::create_symlink(root / "a.npy", root / "link.pt");
  CHECK(job("weights: link.pt").settings.get<Path>("weights").resolved == root / "link.pt");

  const fs::path before = fs::current_path();
  fs::current_path(root / "plugins");
  const Manifest manifest = load(with_job("weights: gone.pt"), {"weights=../b.npy"});
  fs::current_path(before);
  CHECK(manifest.jobs.at(0).settings.get<Path>("weights") == Path{"../b.npy", root / "b.npy"});
}

TEST_CASE_FIXTURE(Project, "plugins are found by name or path, and described once") {
  const fs::path own = fs::canonical(folder.write("own/libmlp.so", ""));
  const auto all = jobs("plugin_path: own\n" + with_job("") + "  - {model: own/libmlp.so}\n");
  CHECK(all.at(0).settings.get<Path>("model.plugin") == Path{"mlp", own});
  CHECK(all.at(1).settings.get<Path>("model.plugin") == Path{"own/libmlp.so", own});
  CHECK(described.size() == 2);
  CHECK(column({job("dataset: plugins/synthetic.so")}, "dataset") == "synthetic");
}

TEST_CASE_FIXTURE(Project, "ids never change") {
  CHECK(job("").id == stable_hash(R"({"dataset.plugin":"synthetic","model.plugin":"mlp"})"));
  CHECK(job("").id == "5e509c279b3d3a25");
  const Job busy =
      job("steps: 3e4, validate_every: 100, weights: a.npy, model.hidden: [8, 4], "
          "optimizer: {name: sgd, lr: 1e-5}, shuffle: no");
  CHECK(busy.id ==
        stable_hash(R"({"dataset.plugin":"synthetic","model.hidden":[8,4],)"
                    R"("model.plugin":"mlp","optimizer.lr":1e-05,"optimizer.name":"sgd",)"
                    R"("shuffle":false,"steps":30000,"validate_every":"100 steps",)"
                    R"("weights":"a.npy"})"));
  CHECK(busy.id == "3842685926866069");
}

TEST_CASE_FIXTURE(Project, "an id depends on what changes the result, and on nothing else") {
  const std::string id = job("").id;
  for (const char* keys :
       {"name: a", "device: cpu", "share: never", "epochs: 1", "validate_every: 1",
        "save: {weights: last, predictions: true}", "model.hidden: 256",
        "optimizer: {name: adam, lr: 0.001, weight_decay: -0.0}", "loss: null"}) {
    CHECK_MESSAGE(job(keys).id == id, keys);
  }
  CHECK(jobs("datasets: {d: {plugin: synthetic}}\n" + with_job("dataset: d")).at(0).id == id);
  CHECK(job("optimizer.lr: 3e-4").id == job("optimizer.lr: 0.0003").id);
  CHECK(job("weights: a.npy").id == Project().job("weights: a.npy").id);
  for (const char* keys : {"seed: 1", "steps: 1", "task: eval", "threads: 2", "optimizer: adamw",
                           "model.hidden: []", "dataset.classes: 3", "dataset.normalize: none"}) {
    CHECK_MESSAGE(job(keys).id != id, keys);
  }
}

TEST_CASE_FIXTURE(Project, "jobs with one id run once, and save what any of them asks for") {
  const Manifest manifest = load(kHead + R"(  - {name: a}
  - {name: b, save.weights: best}
  - {name: c, save.predictions: true}
)");
  CHECK(column(manifest.jobs, "save.weights") == "best");
  CHECK(column(manifest.jobs, "save.predictions") == "true");
  CHECK_FALSE(has_errors(manifest.diagnostics));
  CHECK(manifest.diagnostics.size() == 2);
  CHECK(printed(manifest).find("earlier one of 'a' (line 3)") != std::string::npos);
  refuses(with_job("save.weights: last") + "  - {save.weights: best}\n", {":4:", "choose one"});
}

TEST_CASE_FIXTURE(Project, "locate finds a key, or the nearest place above it") {
  const Manifest manifest = load(R"(datasets:
  files:
    plugin: npy
    train:
      x: a.npy
defaults:
  batch_size: 4
jobs:
  - {model: nothing, dataset: files}
  - dataset: files
    model: mlp
    sweep:
      grid:
        model.hidden:
          - [1]
          - [2]
)",
                                 {"loss=mse"});
  REQUIRE(manifest.jobs.size() == 2);
  for (const auto& [key, line] : std::vector<std::pair<std::string, int>>{{"dataset", 3},
                                                                          {"dataset.train", 4},
                                                                          {"dataset.train.x", 5},
                                                                          {"dataset.train.y", 4},
                                                                          {"dataset.classes", 3},
                                                                          {"batch_size", 7},
                                                                          {"split", 10},
                                                                          {"model", 11},
                                                                          {"model.activation", 11},
                                                                          {"model.hidden", 16}}) {
    CHECK_MESSAGE(manifest.locate(1, key).line == line, key);
  }
  CHECK(manifest.locate(0, "model.hidden").line == 15);
  CHECK(manifest.locate(0, "loss").file == "command line");
}

TEST_CASE_FIXTURE(Project, "tags are settings that leave the id alone") {
  const Job tagged = job("tags: {group: wide, round: 2, version: 1.10, text: '3'}", {"tags.by=me"});
  CHECK(tagged.id == job("seed: 0").id);
  CHECK(tagged.settings.get<int64_t>("tags.round") == 2);
  for (const auto& [key, text] : {std::pair{"tags.group", "wide"},
                                  {"tags.version", "1.10"},
                                  {"tags.text", "3"},
                                  {"tags.by", "me"}}) {
    CHECK(tagged.settings.get<std::string>(key) == text);
  }
  const std::vector<Job> all = jobs(
      "defaults: {model: mlp, dataset: synthetic, tags: {study: s, size: any}}\njobs:\n"
      "  - {name: a, sweep: {zip: {epochs: [1, 2, 3], tags.size: [small, null, large]},\n"
      "      grid: {seed: [0, 1]}, exclude: [{tags.size: large}]}}\n"
      "  - {from: {job: a, best: val_loss, mean_over: seed}, tags.study: refit}\n");
  CHECK(column(all, "tags.size") == "small small - - small");
  CHECK(column(all, "tags.study") == "s s s s refit");
  refuses(with_job("tags: [a, b]"), {"'tags' must be a mapping"});
  refuses(with_job("tags.a: [1, 2]"), {"'tags.a' must be text"});
}

}  // namespace packrun::test
