// A linear model with every kind of state: batch norm, a counter that no weights file holds, an
// expanded constant, and a metric of its own.
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <packrun/basic_model.h>

namespace {

using namespace packrun::sdk;

class CountingNorm : public BasicModel {
 public:
  CountingNorm(const Settings& /*settings*/, const Task& task)
      : weight_(at::randn({task.output_size(), task.input().numel()}).mul(0.1).requires_grad_()),
        mean_(at::zeros({task.output_size()})),
        variance_(at::ones({task.output_size()})),
        count_(at::zeros({}, at::kLong)),
        ones_(at::ones({1}).expand({task.output_size()})) {}

  Tensors parameter_tensors() const override { return {{"weight", weight_}}; }
  Tensors buffer_tensors() const override { return {{"mean", mean_}, {"variance", variance_}}; }
  Tensors transient_tensors() const override { return {{"count", count_}, {"ones", ones_}}; }
  void set_training(bool training) override { training_ = training; }

  Tensors forward(const Tensors& batch) override {
    const at::Tensor normal =
        at::batch_norm(at::linear(batch["x"].flatten(1), weight_), {}, {}, mean_, variance_,
                       training_, /*momentum=*/0.01, /*eps=*/1e-5, /*cudnn_enabled=*/false);
    return normal.mul(ones_.add(count_.add_(1).remainder(7)));
  }

  Tensors metrics(const Tensors& outputs, const Tensors& /*batch*/) override {
    return {{"size", outputs.first().abs().mean()}};
  }

 private:
  at::Tensor weight_;
  at::Tensor mean_;
  at::Tensor variance_;
  at::Tensor count_;
  at::Tensor ones_;
  bool training_ = false;
};

}  // namespace

PACKRUN_MODEL(CountingNorm, "Keeps every kind of state")
