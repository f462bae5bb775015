// `sweep.search`.
#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

const std::string kRate = "optimizer.lr: {log_uniform: [1e-4, 1]}";

std::string with_search(const std::string& keys, const std::string& beside = "") {
  return with_job("name: fit, sweep: {" + beside + "search: {" + keys + "}}");
}

}  // namespace

TEST_CASE_FIXTURE(Project, "a sample takes its values whole, and its placeholder shows none") {
  const Manifest manifest = load(with_search("samples: 3, " + kRate +
                                             ", optimizer: {choice: [adam, {name: sgd, momentum: "
                                             "0.9}]}, epochs: {choice: {range: [4, 9]}}"));
  REQUIRE(printed(manifest).empty());
  const Job& placeholder = manifest.selections.deferred.at(1).placeholder;
  for (const char* key : {"optimizer.lr", "optimizer.name", "epochs"}) {
    CHECK(column({placeholder}, key) == "-");
  }
  const Value::List draw{{0.012345678901234567}, {int64_t{1}}, {int64_t{2}}};
  const Job job = manifest.resolve_sample(1, draw, 0, nullptr).at(1);
  CHECK(job.settings.get<double>("optimizer.lr") == 0.012345678901234567);
  CHECK(column({job}, "optimizer.momentum") == "0.9");
  CHECK(column({job}, "epochs") == "6");
  CHECK(column({job}, "search.sample") == "1");
  CHECK(manifest.resolve_sample(2, draw, 0, nullptr).at(2).id != job.id);
}

TEST_CASE_FIXTURE(Project,
                  "seeds and folds are averaged, and other axes have searches of their own") {
  const auto shape = [&](const std::string& beside, const std::string& more = "") {
    const Manifest manifest = load(with_search("samples: 4, " + more + kRate, beside + ", "));
    REQUIRE(printed(manifest).empty());
    const std::vector<Search>& searches = manifest.selections.searches;
    CHECK(searches.back().samples.size() == 4);
    return std::pair(searches.size(), searches.back().samples.back().size());
  };
  using Shape = std::pair<size_t, size_t>;
  CHECK(shape("grid: {seed: [0, 1, 2]}") == Shape{1, 3});
  CHECK(shape("grid: {epochs: [1, 2], seed: [0, 1, 2]}") == Shape{2, 3});
  CHECK(shape("zip: {epochs: [1, 2], seed: [0, 1]}") == Shape{1, 2});
  CHECK(shape("grid: {epochs: [1, 2], seed: [0, 1, 2]}", "mean_over: epochs, ") == Shape{1, 6});
  CHECK(shape("grid: {dataset.folds: 2, dataset.fold: [0, 1]}") == Shape{1, 2});
}

TEST_CASE_FIXTURE(Project, "a rule that only a drawn combination breaks is that job's error") {
  const Manifest manifest =
      load(with_job("optimizer: sgd, sweep: {search: {samples: 2, optimizer.nesterov: {choice: "
                    "[false, true]}, optimizer.momentum: {choice: [0.9, 0]}}}"));
  REQUIRE(printed(manifest).empty());
  for (const size_t job : {0, 1}) {
    CHECK(manifest.resolve_sample(job, {{int64_t{1}}, {int64_t{1}}}, 0, nullptr).empty());
    CHECK(manifest.error_of(job).find("needs a momentum") != std::string::npos);
  }
}

TEST_CASE_FIXTURE(Project, "a mistake in sweep.search is one error") {
  const std::string sound = "samples: 4, " + kRate;
  refuses(with_search(kRate), {"with 'samples'"});
  refuses(with_search("samples: 4"), {"no key to draw"});
  refuses(with_search("samples: 0, " + kRate), {"'sweep.search.samples'"});
  refuses(with_search(sound + ", parallel: 0"), {"'sweep.search.parallel'"});
  refuses(with_search(sound + ", seed: 4294967296"), {"'sweep.search.seed'"});
  refuses(with_search(sound + ", sampler: TPE"), {"tpe, gp or cmaes", "'tpe'?"});
  refuses(with_search(sound + ", samplr: gp"), {"'sampler'?"});
  refuses(with_search(sound + ", metric: val_reward"), {"max:val_reward"});
  refuses(with_search(sound + ", epochs: [1, 2]"), {"'sweep.search.epochs'", "a distribution"});
  refuses(with_search(sound + ", epochs: {integer: [0, 5]}"), {"'epochs' must be"});
  refuses(with_search(sound + ", precision: {choice: [fp32, fp8]}"), {"'precision' must be"});
  refuses(with_search(sound + ", optimizer.momentum: {uniform: [0, 1]}"), {"does not apply"});
  refuses(with_search(sound + ", mean_over: epochs"), {"no axis beside the search"});
  refuses(with_search("samples: 1e6, " + kRate), {"jobs"});
  refuses(with_search(sound + ", epochs: {integer: [1, 3]}",
                      "grid: {seed: [0, 1]}, exclude: [{seed: 1, epochs: 3}], "),
          {"fewer jobs than others"});
  refuses(with_search(sound, "grid: {epochs: [1, 2]}, ") +
              "  - {from: {job: fit, best: val_loss, mean_over: epochs}}\n",
          {"have different samples"});
}

}  // namespace packrun::test
