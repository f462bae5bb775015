// Manifests that name Python objects. tests/e2e/test_python_objects.py has Python build them.
#include <cstdlib>

#include "runner/job/python_call.h"
#include "runner/job/sharing_keys.h"
#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

std::string call_of(const Job& job, const std::string& group) {
  return python_call(job.settings, group + '.');
}

}  // namespace

TEST_CASE_FIXTURE(Project, "an argument has the type that its text has in YAML") {
  const Job made = job(
      "model: {python: 'net:Net', a: 1e-3, b: '1e-3', c: 2.0, d: 20_000, e: null, f: None, g: no, "
      "h: none, i: [1, null, [x]], j: {}, k: [{python: 'a:B', z: 1, y: [2.0]}], l: -.inf}");
  CHECK(call_of(made, "model") ==
        R"({"a":0.001,"b":"1e-3","c":2.0,"d":20000,"e":null,"f":null,"g":false,"h":"none",)"
        R"("i":[1,null,["x"]],"j":{},"k":[{"python":"a:B","z":1,"y":[2.0]}],)"
        R"("l":{"python":"builtins:float","_args_":["-inf"]},"python":"net:Net"})");
  CHECK(made.settings.get<Path>("model.plugin").resolved == "python");
  CHECK(call_of(made, "dataset") == "{}");
  CHECK(described.size() == 2);  // of the defaults
}

TEST_CASE_FIXTURE(Project, "a mapping keeps the order, the dots and the numbers of its keys") {
  const Job made = job("model: {python: 'a:B', m: {z: 1, a.b: 2, a: 3, 0: 4, '1': 5, x-y: 6}}",
                       {"model.m.a.b=7"});
  CHECK(call_of(made, "model") ==
        R"({"m":{"z":1,"x-y":6,"a.b":7,"1":5,"0":4,"_keys_":["z","a.b",0,"1","x-y"]},)"
        R"("python":"a:B"})");
  CHECK(job("model: {python: 'a:B', m: {a: 1, b: 2}}").id ==
        job("model: {m.b: 2, python: 'a:B'}, model.m.a: 1").id);
}

TEST_CASE_FIXTURE(Project, "packrun's own keys stay its own") {
  const Job made = job(
      "dataset: {python: 'd:all', val_fraction: 0.1, train: true, _kwargs_: {folds: 2, python: 3}},"
      " optimizer: {python: 'o:O', eps: x}, schedule: {python: 's:S', gamma: 2}, "
      "loss: {python: 'l:L'}");
  CHECK(call_of(made, "dataset") ==
        R"({"_kwargs_":{"folds":2,"python":3},)"
        R"("_packrun_":["val_fraction"],"python":"d:all","train":true})");
  CHECK(made.settings.flatten("optimizer.").size() == 2);
  CHECK(call_of(made, "schedule") == R"({"gamma":2,"python":"s:S"})");
  CHECK(made.settings.flatten("schedule.").size() == 3);
  CHECK(made.settings.get<std::string>("schedule.every") == "step");
  CHECK(!made.settings.has("loss"));
}

TEST_CASE_FIXTURE(Project,
                  "an object replaces another with its arguments, and merges with itself") {
  const std::string head =
      "defaults:\n"
      "  model: {python: 'a:A', width: 1, act: {python: 'n:Leaky', slope: 2}}\n"
      "  dataset: {train: {python: 'd:D'}, val: {python: 'd:D', n: 1}}\n"
      "  optimizer: {name: sgd, lr: 0.5, momentum: 0.9}\n"
      "  loss: {python: 'l:L', delta: 1}\n"
      "jobs:\n";
  const auto only = [&](const std::string& keys, const Texts& overrides = {}) {
    return jobs(head + "  - {" + keys + "}", overrides).at(0);
  };
  CHECK(call_of(only("model: {python: 'b:B'}"), "model") == R"({"python":"b:B"})");
  CHECK(call_of(only("model: {python: 'a:A', act: null}"), "model") ==
        R"({"act":null,"python":"a:A","width":1})");
  CHECK(call_of(only("model.act: {python: 'n:Tanh'}", {"model.python=b:B"}), "model") ==
        R"({"act":{"python":"n:Tanh"},"python":"b:B","width":1})");
  CHECK(call_of(only("optimizer: {python: 'o:O'}"), "optimizer") == R"({"lr":0.5,"python":"o:O"})");
  CHECK(call_of(only("dataset.val: null"), "dataset") == R"({"train":{"python":"d:D"}})");
  const std::string native = "model: mlp, dataset: synthetic, loss: mse, optimizer: ";
  CHECK(only(native + "sgd").id == job(native + "{name: sgd, lr: 0.5, momentum: 0.9}").id);
}

TEST_CASE_FIXTURE(Project, "objects and their arguments are swept") {
  const std::vector<Job> all = jobs(
      "datasets: {photos: {train: {python: 'd:P'}}}\n"
      "jobs:\n"
      "  - model: {python: 'a:A'}\n"
      "    sweep:\n"
      "      grid:\n"
      "        dataset: [{python: 'd:S', site: a}, photos, synthetic]\n"
      "        model.p: [1, 1.0]\n"
      "      exclude: {dataset: photos, model.p: 1}\n");
  CHECK(column(all, "dataset") == "python python photos synthetic synthetic");
  CHECK(column(all, "dataset.site") == "a a - - -");
  CHECK(computation_key(all[0].settings) != computation_key(all[1].settings));
  CHECK(dataset_key(all[1].settings) != dataset_key(all[2].settings));
}

TEST_CASE_FIXTURE(Project, "real arguments leave a Python job's kind, and are validated") {
  const auto settings = [&](const std::string& change) {
    return job("model: {python: 'a:A', p: 0.1}, optimizer: {python: 'o:O', lr: 0.1, alpha: 0.1}, "
               "loss: {python: 'l:L', delta: 0.1}, schedule: {python: 's:S', gamma: 0.1}",
               {change})
        .settings;
  };
  const Settings usual = settings("seed=0");
  CHECK(inspection_key(settings("optimizer.lr=0.2")) == inspection_key(usual));
  for (const char* change : {"model.p=0.0", "model.p=2", "schedule.every=epoch"}) {
    CHECK_MESSAGE(computation_key(settings(change)) != computation_key(usual), change);
  }
  for (const char* change :
       {"model.p=0.2", "optimizer.alpha=0.2", "loss.delta=0.2", "schedule.gamma=0.2"}) {
    CHECK_MESSAGE(computation_key(settings(change)) == computation_key(usual), change);
    CHECK_MESSAGE(inspection_key(settings(change)) != inspection_key(usual), change);
  }
}

TEST_CASE_FIXTURE(Project, "a child has its parent's objects, and a refit its winner's") {
  const std::vector<Job> all = jobs(
      "defaults: {model: {python: 'z:Z', other: 1}, loss: mse}\n"
      "jobs:\n"
      "  - {name: fit, model: {python: 'a:A', p: 1, act: {python: 'n:L', slope: 2}},\n"
      "     dataset: {python: 'd:D', n: 3}, loss: {python: 'l:L', delta: 2},\n"
      "     optimizer: {python: 'o:O', alpha: 4}, sweep: {grid: {seed: [0, 1]}}}\n"
      "  - {from: {job: fit, best: val_loss}, model.act: {python: 'n:T'}}\n"
      "  - {from: {job: fit, best: val_loss, mean_over: seed}, epochs: 2}\n");
  REQUIRE(all.size() == 4);
  CHECK(call_of(all[2], "model") == R"({"act":{"python":"n:T"},"p":1,"python":"a:A"})");
  CHECK(call_of(all[2], "optimizer") == "{}");
  for (const char* group : {"dataset", "loss"}) {
    CHECK(call_of(all[2], group) == call_of(all[0], group));
  }
  for (const char* group : {"model", "dataset", "loss", "optimizer"}) {
    CHECK(call_of(all[3], group) == call_of(all[0], group));
  }
  CHECK(column(all, "loss") == "- - - -");
}

TEST_CASE_FIXTURE(Project, "a path keeps its variable in the id, and other text does not") {
  const std::string keys = "dataset: {python: 'd:D', root: '${PACKRUN_TEST_ROOT}/x'}";
  const auto with = [&](const char* value) {
    ::setenv("PACKRUN_TEST_ROOT", value, 1);
    return job(keys);
  };
  CHECK(call_of(with("/a"), "dataset") == R"({"python":"d:D","root":"/a/x"})");
  CHECK(with("/a").id == with("/b").id);
  CHECK(with("a").id != with("b").id);
}

TEST_CASE_FIXTURE(Project, "mistakes in naming an object are refused at their line") {
  refuses(with_job("model: {python: net.Net}"), {":3:", "did you mean 'net:Net'"});
  refuses(with_job("model: {python: 'src/net.py:Net'}"), {"did you mean 'src.net:Net'"});
  refuses(with_job("model: 'net:Net'"), {"model: {python: \"net:Net\"}"});
  refuses(with_job("model: python"), {"'model.python' is missing"});
  refuses(with_job("model: {plugin: mlp, python: 'a:A'}"), {"cannot both be given"});
  refuses(with_job("optimizer: {python: 'a:A', name: sgd}"), {"cannot both", "_kwargs_"});
  refuses(with_job("loss: mse, loss.python: 'a:A'"), {"cannot both be given"});
  refuses(with_job("model: {python: 'a:A', width: }"), {"'model.width' has no value"});
  refuses(with_job("dataset: {train: {python: 'a:A'}, val: {n: 1}}"), {"'dataset.val.python'"});
  refuses(with_job("dataset: {train: {python: 'a:A'}, root: x}"), {"unknown key 'dataset.root'"});
  refuses(with_job("schedule: {python: 'a:A', every: 2}"), {"step or epoch"});
  refuses(with_job("task: eval, optimizer: {python: 'a:A', lr: 1}"), {"when task is eval"});
}

}  // namespace packrun::test
