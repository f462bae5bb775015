// Writing a model plugin: derive from Model, override forward(), then use PACKRUN_MODEL once.
// basic_model.h lists what else can be overridden.
#pragma once

#include <packrun/basic_model.h>
#include <torch/nn/module.h>

namespace packrun::sdk {

/// A model whose state is what it registers as a torch::nn::Module.
class Model : public BasicModel, public torch::nn::Module {
 public:
  Tensors parameter_tensors() const override { return to_tensors(named_parameters()); }
  Tensors buffer_tensors() const override { return to_tensors(named_buffers()); }
  void set_training(bool training) override { train(training); }
  void move_to(at::Device device) override { to(device); }

 private:
  static Tensors to_tensors(const torch::OrderedDict<std::string, at::Tensor>& named) {
    Tensors tensors;
    for (const auto& item : named) {
      tensors.add(item.key(), item.value());
    }
    return tensors;
  }
};

}  // namespace packrun::sdk
