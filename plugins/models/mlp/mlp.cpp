// A multilayer perceptron over the flattened input.
#include <packrun/model.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/linear.h>

#include <map>

namespace {

using namespace packrun::sdk;

using Activation = at::Tensor (*)(const at::Tensor&);

const std::map<std::string, Activation>& activations() {
  static const std::map<std::string, Activation> table{
      {"relu", [](const at::Tensor& x) { return at::relu(x); }},
      {"tanh", [](const at::Tensor& x) { return at::tanh(x); }},
      {"sigmoid", [](const at::Tensor& x) { return at::sigmoid(x); }},
      {"gelu", [](const at::Tensor& x) { return at::gelu(x); }},
      {"silu", [](const at::Tensor& x) { return at::silu(x); }},
  };
  return table;
}

std::vector<std::string> activation_names() {
  std::vector<std::string> names;
  for (const auto& entry : activations()) {
    names.push_back(entry.first);
  }
  return names;
}

/// The layer itself would call addmm, which is slower for small batches on a GPU.
at::Tensor through(const torch::nn::Linear& layer, const at::Tensor& x) {
  return at::linear(x, layer->weight, layer->bias);
}

class Mlp : public Model {
 public:
  static Parameters declare() {
    return {
        parameter<std::vector<int64_t>>("hidden", {256}, "width of each hidden layer").at_least(1),
        parameter<std::string>("activation", "relu", "applied after each hidden layer")
            .one_of(activation_names()),
        parameter<double>("dropout", 0, "share of each hidden layer dropped in training")
            .at_least(0)
            .at_most(1),
    };
  }

  Mlp(const Settings& settings, const Task& task)
      : activation_name_(settings.get<std::string>("activation")),
        activation_(activations().at(activation_name_)),
        dropout_(settings.get<double>("dropout")) {
    auto widths = settings.get<std::vector<int64_t>>("hidden");
    widths.push_back(task.output_size());
    const auto list = register_module("layers", torch::nn::ModuleList());
    int64_t inputs = task.input().numel();
    for (const int64_t width : widths) {
      list->push_back(layers_.emplace_back(inputs, width));
      inputs = width;
    }
  }

  Tensors forward(const Tensors& batch) override {
    at::Tensor x = batch["x"].reshape({batch["x"].size(0), -1}).to(at::kFloat);
    for (size_t i = 0; i + 1 < layers_.size(); ++i) {
      x = at::dropout(activation_(through(layers_[i], x)), dropout_, is_training());
    }
    return through(layers_.back(), x);
  }

  std::vector<DenseLayer> dense_layers() const override {
    std::vector<DenseLayer> layers;
    layers.reserve(layers_.size());
    for (const torch::nn::Linear& layer : layers_) {
      layers.push_back({layer->weight, layer->bias, activation_name_, dropout_});
    }
    layers.back() = {layers_.back()->weight, layers_.back()->bias, ""};
    return layers;
  }

 private:
  std::vector<torch::nn::Linear> layers_;
  std::string activation_name_;
  Activation activation_;
  double dropout_;
};

}  // namespace

PACKRUN_MODEL(Mlp, "A multilayer perceptron over the flattened input")
