#include <cstdlib>
#include <set>

#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

std::string with_grid(const std::string& axes, const std::string& keys = "name: a") {
  return with_job(keys + ", sweep: {grid: {" + axes + "}}");
}

}  // namespace

TEST_CASE_FIXTURE(Project, "a grid is the product of its axes, the last varying fastest") {
  const auto all = jobs(with_grid("seed: {range: [5, 8]}, optimizer: {lr: [1, 2]}, threads: 3"));
  CHECK(column(all, "seed") == "5 5 6 6 7 7");
  CHECK(column(all, "optimizer.lr") == "1 2 1 2 1 2");
  CHECK(column(all, "threads") == "3 3 3 3 3 3");
  CHECK(all.at(3).id == job("seed: 6, optimizer.lr: 2, threads: 3").id);
}

TEST_CASE_FIXTURE(Project, "values may be lists and mappings") {
  CHECK(column(jobs(with_grid("model.hidden: [8, [8, 4], []]")), "model.hidden") == "[8] [8,4] []");
  const auto all = jobs(with_grid("optimizer: [{name: sgd, momentum: 0.5}, adamw, {}]"));
  CHECK(column(all, "optimizer.name") == "sgd adamw adam");
  CHECK(column(all, "optimizer.momentum") == "0.5 - -");
  CHECK(column(all, "optimizer.weight_decay") == "0 0.01 0");
}

TEST_CASE_FIXTURE(Project, "a key is set at the points where it applies") {
  const auto models = jobs(with_grid("model.plugin: [mlp, convnet]", "model.kernel: 3"));
  CHECK(column(models, "model.kernel") == "- 3");
  CHECK(column(models, "model.hidden") == "[256] [120,84]");
  const Manifest manifest = load(with_grid("optimizer: [adam, sgd], optimizer.momentum: [0, 0.9]"));
  CHECK(column(manifest.jobs, "optimizer.momentum") == "- 0 0.9");
  CHECK(manifest.diagnostics.at(0).severity == Severity::warning);
  refuses(with_grid("optimizer: [adam, adamw], optimizer.momentum: [0, 0.9]"), {"does not apply"});
  refuses(with_grid("optimizer: [sgd, {name: adam, momentum: 0.9}]"), {"does not apply"});
}

TEST_CASE_FIXTURE(Project, "the jobs of a large sweep hold only what differs") {
  const auto all = jobs(with_grid("seed: {range: [0, 2_500]}, optimizer.lr: [1, 2, 3, 4]"));
  std::set<std::string> ids;
  std::set<const void*> bases;
  size_t most_keys = 0;
  for (const Job& each : all) {
    ids.insert(each.id);
    bases.insert(each.settings.base().get());
    most_keys = std::max(most_keys, each.settings.own().size());
  }
  CHECK(ids.size() == 10'000);
  CHECK(bases.size() == 1);
  CHECK(most_keys == 2);
}

TEST_CASE_FIXTURE(Project, "too many jobs are refused before any is made") {
  const std::string huge = "{range: [0, 4294967296]}";
  refuses(with_grid("seed: " + huge + ", dataset.split_seed: " + huge), {"limit of 1000000 jobs"});
  refuses(with_grid("seed: {range: [-9223372036854775808, 9223372036854775807]}"), {"limit"});
  refuses(with_grid("seed: {range: [0, 1e6]}") + "  - {threads: 2}\n", {":4:", "limit"});
  CHECK(described.empty());
}

TEST_CASE_FIXTURE(Project, "a mistake in a sweep is one error") {
  refuses(with_grid("sed: [1, 2], threads: [1, 2]"), {"'seed'?"});
  refuses(with_grid("seed: [1, x], threads: [1, 2]"), {"'x'"});
  refuses(with_grid("seed: {range: [0, 50]}", "epochs: 0"), {"'epochs'"});
  refuses(with_grid("threads: {range: [1000, 2000]}"), {"'1025'"});
  refuses(with_grid("seed: {range: [3, 3]}"), {"empty"});
  CHECK(column(jobs(with_grid("seed: {range: [16, 65, 16]}")), "seed") == "16 32 48 64");
  CHECK(column(jobs(with_grid("seed: {range: [6, 0, -3]}")), "seed") == "6 3");
  refuses(with_grid("seed: {range: [0, 3, -1]}"), {"empty"});
  refuses(with_grid("seed: {range: [0, 3, 0]}"), {"other than 0"});
  refuses(with_grid("seed: {range: 3}"), {"[FIRST, END]"});
  refuses(with_grid("seed: {range: [0, 0.5]}"), {"'0.5'"});
  refuses(with_grid("seed: {rnage: [0, 3]}"), {"'range'?"});
  refuses(with_grid("dataset: {range: [0, 3]}"), {"takes names"});
  refuses(with_grid("seed: []"), {"an empty list"});
  refuses(with_grid("optimizer: {lr: [1]}, optimizer.lr: [2, 3]"), {"twice"});
  refuses(with_job("sweep: {seed: [1, 2]}"), {"under 'grid'"});
  refuses("jobs: [{dataset: synthetic, sweep: {gird: {model: [mlp]}}}]", {"'grid'?"});
  refuses(with_job("seed: [1, 2]"), {"sweep.grid"});
  refuses(with_job("weights: {glob: '*.npy'}"), {"sweep.grid"});
  CHECK(column(load(with_grid("threads: {range: [0, 3]}")).jobs, "threads") == "1 2");
}

TEST_CASE_FIXTURE(Project, "a glob gives its matches in natural order, written as the pattern is") {
  for (const std::string name :
       {"r10/e1.pt", "r2/e10.pt", "r2/e9.pt", "r2/.hidden.pt", "r2/e.txt", "r2/deep/${X}.pt"}) {
    folder.write("odd [1]*/w/" + name, "");
  }
  const auto home = std::filesystem::canonical(folder.path()) / "odd [1]*";
  ::setenv("PACKRUN_TEST_DATA", home.c_str(), 1);
  const auto matches = [&](const std::string& pattern) {
    return load_file(
               folder.write("odd [1]*/m.yaml", with_grid("weights: {glob: '" + pattern + "'}")))
        .jobs;
  };
  CHECK(column(matches("w/*/*.pt"), "weights") == "w/r2/e9.pt w/r2/e10.pt w/r10/e1.pt");
  CHECK(column(matches("./w/r*/e1.pt"), "weights") == "./w/r10/e1.pt");
  CHECK(column(matches("../[ab].npy"), "weights") == "../a.npy ../b.npy");
  CHECK(column(matches("**/deep/*"), "weights") == "w/r2/deep/${X}.pt");
  CHECK(matches("${PACKRUN_TEST_DATA}/w/r2/e?.pt").at(0).settings.get<Path>("weights") ==
        Path{"${PACKRUN_TEST_DATA}/w/r2/e9.pt", home / "w/r2/e9.pt"});
  refuses(with_grid("weights: {glob: '*.pt'}"), {":3:", "'*.pt' matches nothing"});
  refuses(with_grid("weights: {glob: plugin/*}"), {"matches nothing", "plugins'?"});
}

}  // namespace packrun::test
