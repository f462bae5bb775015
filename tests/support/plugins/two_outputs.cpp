// A model with two inputs, two outputs, a buffer, and its own loss and metrics.
// It is also built on the version 1 SDK, so it uses nothing newer.
#include <ATen/ops/embedding.h>
#include <ATen/ops/zeros.h>
#include <packrun/basic_model.h>

namespace {

using namespace packrun::sdk;

class TwoOutputs : public BasicModel {
 public:
  static Parameters declare() {
    return {parameter<double>("tolerance", 1, "an error below this counts as near").at_least(0)};
  }

  TwoOutputs(const Settings& settings, const Task& task)
      : tolerance_(settings.get<double>("tolerance")),
        weight_(at::zeros({task.input().numel(), 2}).requires_grad_()),
        offsets_(at::zeros({task.input("group").value_count, 2}).requires_grad_()),
        samples_seen_(at::zeros({})) {}

  Traits traits() const override { return {.has_loss = true}; }
  Tensors parameter_tensors() const override {
    return {{"weight", weight_}, {"offsets", offsets_}};
  }
  Tensors buffer_tensors() const override { return {{"samples_seen", samples_seen_}}; }
  void set_training(bool training) override { training_ = training; }

  Tensors forward(const Tensors& batch) override {
    if (training_) {
      samples_seen_.add_(batch["x"].size(0));
    }
    const at::Tensor both = batch["x"].mm(weight_).add(at::embedding(offsets_, batch["group"]));
    return {{"mean", both.select(1, 0)}, {"log_variance", both.select(1, 1)}};
  }

  // The negative log-likelihood of a Gaussian, less its constant.
  at::Tensor loss(const Tensors& outputs, const Tensors& batch) override {
    const at::Tensor& log_variance = outputs["log_variance"];
    const at::Tensor error = outputs["mean"].sub(batch["y"]);
    return error.square().div(log_variance.exp()).add(log_variance).mean().div(2);
  }

  Tensors metrics(const Tensors& outputs, const Tensors& batch) override {
    const at::Tensor near = outputs["mean"].sub(batch["y"]).abs().lt(tolerance_);
    return {{"near", near.to(at::kFloat).mean()},
            {"variance", outputs["log_variance"].exp().mean()}};
  }

 private:
  double tolerance_;
  at::Tensor weight_;
  at::Tensor offsets_;
  at::Tensor samples_seen_;
  bool training_ = false;
};

}  // namespace

PACKRUN_MODEL(TwoOutputs, "Predicts a mean and a variance")
