// Two linear layers that ask to be fused, truthfully or not.
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <packrun/basic_model.h>

namespace {

using namespace packrun::sdk;

class Chain : public BasicModel {
 public:
  static Parameters declare() {
    return {parameter<std::string>("claims", "relu", "the activation that it lists"),
            parameter<double>("drops", 0, "its dropout"),
            parameter<double>("claims_to_drop", 0, "the dropout that it lists"),
            parameter<bool>("measures", false, "whether it has a metric of its own")};
  }

  Chain(const Settings& settings, const Task& task)
      : claimed_(settings.get<std::string>("claims")),
        dropout_(settings.get<double>("drops")),
        claimed_dropout_(settings.get<double>("claims_to_drop")),
        measures_(settings.get<bool>("measures")) {
    constexpr int64_t kWidth = 6;
    const auto add = [&](const char* name, at::IntArrayRef shape) {
      own_.add(name, at::randn(shape).mul(0.3).requires_grad_());
    };
    add("w0", {kWidth, task.input().numel()});
    add("b0", {kWidth});
    add("w1", {task.output_size(), kWidth});
    add("b1", {task.output_size()});
  }

  Tensors parameter_tensors() const override { return own_; }

  Tensors forward(const Tensors& batch) override {
    const at::Tensor hidden = at::linear(batch["x"], own_["w0"], own_["b0"]).relu();
    return at::linear(at::dropout(hidden, dropout_, training_), own_["w1"], own_["b1"]);
  }

  void set_training(bool training) override { training_ = training; }

  std::vector<DenseLayer> dense_layers() const override {
    return {{own_["w0"], own_["b0"], claimed_, claimed_dropout_}, {own_["w1"], own_["b1"], ""}};
  }

  Tensors metrics(const Tensors& outputs, const Tensors& /*batch*/) override {
    return measures_ ? Tensors{{"size", outputs.first().abs().mean()}} : Tensors();
  }

 private:
  Tensors own_;
  std::string claimed_;
  double dropout_;
  double claimed_dropout_;
  bool measures_;
  bool training_ = true;
};

}  // namespace

PACKRUN_MODEL(Chain, "Lists its dense layers")
