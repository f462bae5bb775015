// Convolutions, each with ReLU and 2x2 max pooling, then linear layers. The defaults are LeNet-5.
#include <ATen/ops/dropout.h>

#include "plugins/models/layers.h"
#include "plugins/pytorch/conv_stage.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::models;

constexpr int64_t kPooling = 2;

class Convnet : public LayeredModel {
 public:
  static Parameters declare() {
    return {
        parameter<std::vector<int64_t>>("channels", {6, 16}, "output channels of each convolution")
            .at_least(1),
        parameter<int64_t>("kernel", 5, "height and width of every kernel").at_least(1),
        parameter<std::string>("padding", "first", "which convolutions pad by half the kernel")
            .one_of({"first", "all", "none"}),
        parameter<std::vector<int64_t>>("hidden", {120, 84}, "width of each hidden linear layer")
            .at_least(1),
        parameter<double>("dropout", 0, "share of each hidden linear layer dropped in training")
            .at_least(0)
            .at_most(1),
    };
  }

  Convnet(const Settings& settings, const Task& task) : dropout_(settings.get<double>("dropout")) {
    int64_t inputs = add_convolutions(settings, task);
    auto widths = settings.get<std::vector<int64_t>>("hidden");
    widths.push_back(task.output_size());
    for (const int64_t width : widths) {
      layers_.push_back(add_layer(c10::str("layers.", layers_.size()), {width, inputs}));
      inputs = width;
    }
  }

  Tensors forward(const Tensors& batch) override {
    static const auto stage =
        packrun::pytorch::conv_stage_operator()
            .typed<at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&, int64_t)>();
    at::Tensor x = images(batch);
    for (const auto& [layer, padding] : convolutions_) {
      x = stage.call(x, layer.weight, layer.bias, padding);
    }
    x = x.flatten(1);
    for (size_t i = 0; i + 1 < layers_.size(); ++i) {
      x = at::dropout(linear(layers_[i], x).relu(), dropout_, training());
    }
    return linear(layers_.back(), x);
  }

 private:
  struct Convolution {
    Affine layer;
    int64_t padding;
  };

  /// Returns how many features they leave.
  int64_t add_convolutions(const Settings& settings, const Task& task) {
    const auto kernel = settings.get<int64_t>("kernel");
    const auto padded = settings.get<std::string>("padding");
    ImageShape shape = image_shape(task);
    for (const int64_t channels : settings.get<std::vector<int64_t>>("channels")) {
      const size_t index = convolutions_.size();
      const int64_t padding = padded == "all" || (padded == "first" && index == 0) ? kernel / 2 : 0;
      const int64_t trimmed = kernel - 1 - 2 * padding;
      if (std::min(shape.height, shape.width) - trimmed < kPooling) {
        throw ParameterError(
            "channels",
            c10::str("samples of shape ", shape_text(task.input().shape),
                     " are too small: ", "convolution ", index + 1, " and its pooling need ",
                     shape_text({trimmed + kPooling, trimmed + kPooling}), " pixels but get ",
                     shape_text({shape.height, shape.width}), "; list fewer 'channels'",
                     trimmed > 0 ? ", or set a smaller 'kernel' or 'padding: all'" : ""));
      }
      convolutions_.push_back(
          {add_layer(c10::str("convs.", index), {channels, shape.channels, kernel, kernel}),
           padding});
      shape = {channels, (shape.height - trimmed) / kPooling, (shape.width - trimmed) / kPooling};
    }
    return shape.channels * shape.height * shape.width;
  }

  std::vector<Convolution> convolutions_;
  std::vector<Affine> layers_;
  double dropout_;
};

}  // namespace

PACKRUN_MODEL(Convnet, "A small convolutional network; LeNet-5 by default")
