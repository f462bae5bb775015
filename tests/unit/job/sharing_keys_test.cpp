#include "runner/job/sharing_keys.h"

#include <doctest/doctest.h>

#include <set>

#include "runner/job/job_keys.h"

namespace packrun::test {
namespace {

using Names = std::set<std::string>;

Settings with_every_key() {
  Settings settings;
  for (const JobKey& key : job_keys()) {
    settings.set(key.parameter.name, {"a"});
  }
  for (const char* name :
       {"model.width", "dataset.train.x", "from", "from.best", "parent", "after"}) {
    settings.set(name, {"a"});
  }
  return settings;
}

/// The settings in which two jobs that get the same text cannot differ, without those of `group`,
/// which must all be among them.
Names separated_by(std::string (*text_of)(const Settings&), std::string_view group) {
  const Settings all = with_every_key();
  Names names;
  for (const auto& [name, value] : all.own()) {
    Settings other = all;
    other.set(name, {"mse"});
    const bool separates = text_of(other) != text_of(all);
    if (is_within(name, group)) {
      CHECK_MESSAGE(separates, name);
    } else if (separates) {
      names.insert(name);
    }
  }
  return names;
}

}  // namespace

TEST_CASE("cached profiles are still found under their kind") {
  CHECK(computation_key(with_every_key()) ==
        "task=1:a;model.plugin=1:a;model.width=1:a;batch_size=1:a;precision=1:a;deterministic=1:a;"
        "loss=1:a;augment.crop_padding=1:a;augment.flip=1:a;optimizer.name=1:a;"
        "optimizer.momentum=1:a;optimizer.amsgrad=1:a;clip_grad_norm=1:a;threads=1:a;fuse=1:a;"
        "optimizer.eps=1:a;metrics=1:a;trainable=1:a;accumulate=1:a;augment.mixup=1:a;"
        "class_weights=1:a;compile=1:a;ema=1:a;gpus=1:a;label_smoothing=1:a;optimizer.groups=1:a;");
  CHECK(computation_key(Settings({{"accumulate", {1}}, {"label_smoothing", {0.0}}})).empty());
}

TEST_CASE("jobs share a data set or a model unless a key that affects it differs") {
  CHECK(separated_by(dataset_key, "dataset") == Names{"loss", "ignore_index"});
  CHECK(separated_by(model_key, "model") == Names{"task", "loss", "seed"});
}

TEST_CASE("jobs share an inspection unless their kernels, their data or what is checked differ") {
  Names expected = separated_by(computation_key, "model");
  expected.insert({"model.plugin",    "model.width",       "weights",
                   "weights_key",     "weights_skip",      "split",
                   "save.weights",    "save.predictions",  "epochs",
                   "steps",           "validate_every",    "from",
                   "from.best",       "early_stop.metric", "untrained",
                   "stochastic_eval", "bidirectional",     "ignore_index",
                   "drop_last",       "schedule.patience"});
  CHECK(separated_by(inspection_key, "dataset") == expected);
  CHECK(inspection_key(Settings({{"model.rate", {0.1}}, {"seed", {1}}})) !=
        inspection_key(Settings({{"model.rate", {0.2}}, {"seed", {1}}})));
}

TEST_CASE("the rows of one key agree on what it affects") {
  for (const JobKey& key : job_keys()) {
    CHECK_MESSAGE(key.affects == find_job_key(key.parameter.name)->affects, key.parameter.name);
  }
}

TEST_CASE("a key does not depend on how settings are divided from their base") {
  const auto base = std::make_shared<const Settings::Entries>(Settings::Entries{
      {"model.a", {true}}, {"model.c", {true}}, {"model.d", {true}}, {"model.f", {true}}});
  const Settings layered({{"model.b", {false}}, {"model.c", {}}, {"model.d", {false}}}, base);
  CHECK(model_key(layered) == model_key(Settings(layered.flatten())));
  CHECK(model_key(layered) == "model.a=true;model.b=false;model.d=false;model.f=true;");
}

TEST_CASE("a rate changes a job's kind only by being zero") {
  const auto key_with = [](double dropout, double rate) {
    return computation_key(Settings({{"model.dropout", {dropout}}, {"optimizer.lr", {rate}}}));
  };
  CHECK(key_with(0.1, 0.1) == key_with(0.5, 0.2));
  CHECK(key_with(0.1, 0.1) != key_with(0, 0.1));
}

}  // namespace packrun::test
