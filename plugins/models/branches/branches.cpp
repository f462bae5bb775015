// MLP towers over the same flattened input, whose outputs are joined by one linear layer.
#include <ATen/ops/cat.h>

#include "plugins/models/layers.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::models;

class Branches : public LayeredModel {
 public:
  static Parameters declare() {
    return {
        parameter<int64_t>("towers", 2, "how many towers there are").at_least(1),
        parameter<std::vector<int64_t>>("hidden", {256, 256}, "width of each layer of a tower")
            .at_least(1),
        parameter<bool>("fork", true, "whether a GPU runs the towers side by side"),
    };
  }

  Branches(const Settings& settings, const Task& task)
      : towers_(static_cast<size_t>(settings.get<int64_t>("towers"))),
        forks_(settings.get<bool>("fork")) {
    const auto widths = settings.get<std::vector<int64_t>>("hidden");
    if (widths.empty()) {
      throw ParameterError("hidden", "a tower needs at least one layer");
    }
    for (size_t tower = 0; tower < towers_.size(); ++tower) {
      int64_t inputs = task.input().numel();
      for (const int64_t width : widths) {
        const std::string name = c10::str("towers.", tower, ".", towers_[tower].size());
        towers_[tower].push_back(add_layer(name, {width, inputs}));
        inputs = width;
      }
    }
    head_ = add_layer("head", {task.output_size(), std::ssize(towers_) * widths.back()});
  }

  Tensors forward(const Tensors& batch) override {
    const at::Tensor input = batch["x"].reshape({batch["x"].size(0), -1}).to(at::kFloat);
    const auto climb = [&](size_t tower) {
      at::Tensor x = input;
      for (const Affine& layer : towers_[tower]) {
        x = linear(layer, x).relu();
      }
      return x;
    };
    if (forks_) {
      return linear(head_, at::cat(run_branches(towers_.size(), climb), 1));
    }
    std::vector<at::Tensor> tops;
    tops.reserve(towers_.size());
    for (size_t tower = 0; tower < towers_.size(); ++tower) {
      tops.push_back(climb(tower));
    }
    return linear(head_, at::cat(tops, 1));
  }

 private:
  std::vector<std::vector<Affine>> towers_;
  Affine head_;
  bool forks_;
};

}  // namespace

PACKRUN_MODEL(Branches, "MLP towers that run side by side and are joined")
