// The keys of a recipe, `save.only` and `from.resume`.
#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

std::string resuming(const std::string& keys) {
  return "defaults: {model: mlp, dataset: synthetic, optimizer: {name: adam, lr: 0.5}, seed: 3}\n"
         "jobs:\n"
         "  - {name: fit, steps: 9, seed: 4, optimizer: {name: sgd, lr: 0.1, momentum: 0.9}}\n"
         "  - {from: {job: fit, resume: true}, " +
         keys + "}\n";
}

}  // namespace

TEST_CASE_FIXTURE(Project, "a recipe's defaults leave a job its id") {
  CHECK(job("label_smoothing: 0, ignore_index: -100, accumulate: 1, drop_last: false, ema: null, "
            "augment.mixup: 0, optimizer.groups: [], save.only: trainable")
            .id == job("").id);
  CHECK(column({job("save.only: trainable")}, "save.weights") == "last");
}

TEST_CASE_FIXTURE(Project, "groups have one spelling, and are swept whole") {
  CHECK(job("optimizer.groups: [{weight_decay: 0.0, lr: 1e-2, match: a.*}]").id ==
        job("optimizer.groups: [{match: [a.*], lr: 0.01, weight_decay: 0}]").id);
  CHECK(column(jobs(with_job("sweep: {grid: {optimizer.groups: [null, [{match: a, lr: 1}]]}}")),
               "optimizer.groups") == R"(- [{"match":["a"],"lr":1}])");
  CHECK(column(jobs(with_job("sweep: {grid: {class_weights: [null, balanced, [1, 2]]}}")),
               "class_weights") == "- balanced [1,2]");
  refuses(with_job("optimizer.groups: [{lr: 1}]"), {"needs patterns under 'match'"});
  refuses(with_job("optimizer.groups: [{match: a, momentum: 1}]"), {"unknown key 'momentum'"});
  refuses(with_job("optimizer.groups: [{match: a, lr: -1}]"), {"at least 0"});
  refuses(with_job("optimizer.groups: {match: a}"), {"must be a list of"});
  refuses(with_job("class_weights: even"), {"or balanced"});
  refuses(with_job("class_weights: [0, 0]"), {"gives no class any weight"});
}

TEST_CASE_FIXTURE(Project, "a job that resumes has its parent's settings, whatever defaults says") {
  const std::vector<Job> all = jobs(resuming("epochs: 6, schedule: {name: step, every: 2}"));
  CHECK(column(all, "optimizer.name") == "sgd sgd");
  CHECK(column(all, "optimizer.lr") == "0.1 0.1");
  CHECK(column(all, "seed") == "4 4");
  CHECK(column(all, "steps") == "9 -");
  CHECK(column(all, "epochs") == "- 6");
  CHECK(column(all, "schedule.gamma") == "- 0.1");
  CHECK(column(all, "save.state") == "true -");
  CHECK(column(jobs(resuming("steps: 20, optimizer.lr: 0.01")), "optimizer.lr") == "0.1 0.01");
}

TEST_CASE_FIXTURE(Project, "a job that resumes cannot change what its parent's state depends on") {
  for (const std::string key : {"batch_size: 7", "seed: 0", "ema: 0.9", "optimizer.momentum: 0",
                                "accumulate: 2", "dataset.val_fraction: 0.5", "task: eval"}) {
    refuses(resuming(key), {"does not fit this '" + key.substr(0, key.find(':')) + "'"});
  }
  const std::string fit = kHead + "  - {name: fit, sweep: {grid: {seed: [0, 1]}}}\n";
  refuses(fit + "  - {from: {job: fit, resume: maybe}}", {"true or false"});
  refuses(fit + "  - {from: {resume: true}}", {"names no entry"});
  refuses(fit + "  - {from: {job: fit, best: val_loss, mean_over: seed, resume: true}}",
          {"none to resume"});
  refuses(fit + "  - {from: {job: fit, resume: true}, command: ls}", {"keeps its own state"});
  CHECK(jobs(fit + "  - {from: {job: fit, resume: false}}").back().id ==
        jobs(fit + "  - {from: fit}").back().id);
}

}  // namespace packrun::test
