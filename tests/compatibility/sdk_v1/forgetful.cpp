// A small network whose author has forgotten what its manifest says.
#include <ATen/ops/randn.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros.h>
#include <packrun/model.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <unistd.h>

#include <cstdlib>

namespace {

using namespace packrun::sdk;

constexpr int64_t kWidth = 4;

class Forgetful : public Model {
 public:
  static Parameters declare() {
    while (std::getenv("FORGETFUL_HANGS") != nullptr) {
      ::pause();
    }
    return {parameter<std::string>("forgets", "nothing", "what it does not register or do")
                .one_of({"nothing", "layer", "parameter", "dropout", "norm", "random_buffer",
                         "running_buffer", "has_loss", "to_return"})};
  }

  Forgetful(const Settings& settings, const Task& task)
      : forgets_(settings.get<std::string>("forgets")),
        hidden_(task.input().numel(), kWidth),
        norm_(torch::nn::BatchNorm1dOptions(kWidth).affine(false)),
        head_(register_module("head", torch::nn::Linear(kWidth, task.output_size()))),
        shift_(at::zeros({kWidth}).requires_grad_()),
        projection_(at::randn({kWidth, kWidth})),
        mean_(at::zeros({kWidth})),
        constant_(at::zeros({kWidth}).add(0.5)) {
    if (forgets_ != "layer") {
      register_module("hidden", hidden_);
    }
    if (forgets_ != "parameter") {
      register_parameter("shift", shift_);
    }
    if (forgets_ != "dropout") {
      register_module("dropout", dropout_);
    }
    if (forgets_ != "norm") {
      register_module("norm", norm_);
    }
    if (forgets_ != "random_buffer") {
      register_buffer("projection", projection_);
    }
    if (forgets_ != "running_buffer") {
      register_buffer("mean", mean_);
    }
  }

  Traits traits() const override { return {.has_loss = forgets_ != "has_loss"}; }

  // It also does what is no fault: it samples as a VAE does, keeps a tensor for loss(), and makes a
  // leaf of its own.
  Tensors forward(const Tensors& batch) override {
    while (forgets_ == "to_return") {
      ::pause();
    }
    const at::Tensor x = batch["x"].detach().requires_grad_();
    features_ = hidden_(x).mm(projection_).add(shift_);
    if (is_training()) {
      mean_.lerp_(features_.detach().mean(0), 0.1);
    }
    const at::Tensor sample = features_.add(at::randn_like(features_), 0.1);
    return head_(dropout_(norm_(sample)).sub(mean_).mul(constant_));
  }

  at::Tensor loss(const Tensors& outputs, const Tensors& batch) override {
    const at::Tensor chosen = outputs.first().log_softmax(1).gather(1, batch["y"].unsqueeze(1));
    return features_.square().mean().sub(chosen.mean());
  }

 private:
  std::string forgets_;
  torch::nn::Linear hidden_;
  torch::nn::BatchNorm1d norm_;
  torch::nn::Dropout dropout_{0.5};
  torch::nn::Linear head_;
  at::Tensor shift_;
  at::Tensor projection_;
  at::Tensor mean_;
  at::Tensor constant_;
  at::Tensor features_;
};

}  // namespace

PACKRUN_MODEL(Forgetful, "Leaves out a registration on request")
