// A residual network of gated linear units, which reports how far its gates are open.
#include <packrun/model.h>
#include <torch/nn/modules/linear.h>

namespace {

using namespace packrun::sdk;

class Gated : public Model {
 public:
  // What a manifest may set under `model`.
  static Parameters declare() {
    return {parameter<int64_t>("blocks", 2, "number of gated blocks").at_least(1),
            parameter<int64_t>("width", 64, "size of each block").at_least(1)};
  }

  // The sizes of the input and the output come from the job's data set.
  Gated(const Settings& settings, const Task& task) {
    const auto width = settings.get<int64_t>("width");
    input_ = register_module("input", torch::nn::Linear(task.input().numel(), width));
    for (int64_t i = 0; i < settings.get<int64_t>("blocks"); ++i) {
      blocks_.emplace_back(
          register_module("block" + std::to_string(i), torch::nn::Linear(width, 2 * width)));
    }
    output_ = register_module("output", torch::nn::Linear(width, task.output_size()));
  }

  // The loss and the accuracy read the first output.
  Tensors forward(const Tensors& batch) override {
    at::Tensor x = input_(batch["x"].reshape({batch["x"].size(0), -1}));
    at::Tensor gates;
    for (torch::nn::Linear& block : blocks_) {
      const std::vector<at::Tensor> halves = block(x).chunk(2, 1);
      gates = halves[1].sigmoid();
      x = x + halves[0] * gates;
    }
    return {{"logits", output_(x)}, {"gates", gates}};
  }

  // These become the columns val_openness and test_openness.
  Tensors metrics(const Tensors& outputs, const Tensors& /*batch*/) override {
    return {{"openness", outputs["gates"].mean()}};
  }

 private:
  torch::nn::Linear input_{nullptr};
  std::vector<torch::nn::Linear> blocks_;
  torch::nn::Linear output_{nullptr};
};

}  // namespace

PACKRUN_MODEL(Gated, "A residual network of gated linear units")
