// ResNet-18, -34 and -50, with torchvision's tensor names, initialisation and arithmetic.
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/max_pool2d.h>

#include <array>

#include "plugins/models/layers.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::models;

constexpr int64_t kStemChannels = 64;
constexpr int64_t kBottleneckExpansion = 4;
constexpr double kNormMomentum = 0.1;
constexpr double kNormEpsilon = 1e-5;

struct Design {
  std::array<int, 4> blocks_per_stage;
  bool bottleneck;
};

Design design_for(int64_t depth) {
  switch (depth) {
    case 18:
      return {{2, 2, 2, 2}, false};
    case 34:
      return {{3, 4, 6, 3}, false};
    case 50:
      return {{3, 4, 6, 3}, true};
    default:
      throw ParameterError("depth", c10::str("'depth' must be 18, 34 or 50, not ", depth));
  }
}

struct Filter {
  int64_t channels;
  int64_t kernel;
  int64_t stride;
};

/// A convolution and the batch norm that follows it.
struct Unit {
  Filter filter;
  at::Tensor weight;
  Affine norm;
  at::Tensor running_mean;
  at::Tensor running_var;
};

struct Block {
  std::vector<Unit> units;
  std::optional<Unit> downsample;  ///< on the shortcut, where the block changes the shape
};

class Resnet : public LayeredModel {
 public:
  static Parameters declare() {
    return {
        parameter<int64_t>("depth", 18, "number of layers: 18, 34 or 50"),
        parameter<std::string>("stem", "imagenet",
                               "imagenet shrinks an image to a quarter first; cifar keeps its size")
            .one_of({"imagenet", "cifar"}),
    };
  }

  Resnet(const Settings& settings, const Task& task)
      : imagenet_stem_(settings.get<std::string>("stem") == "imagenet") {
    const Design design = design_for(settings.get<int64_t>("depth"));
    stem_ = add_unit("conv1", "bn1", image_shape(task).channels,
                     imagenet_stem_ ? Filter{kStemChannels, 7, 2} : Filter{kStemChannels, 3, 1});
    int64_t channels = kStemChannels;
    for (size_t stage = 0; stage < design.blocks_per_stage.size(); ++stage) {
      const int64_t width = kStemChannels << stage;
      for (int index = 0; index < design.blocks_per_stage[stage]; ++index) {
        const int64_t stride = stage > 0 && index == 0 ? 2 : 1;
        const std::vector<Filter> filters =
            design.bottleneck ? std::vector<Filter>{{width, 1, 1},
                                                    {width, 3, stride},
                                                    {width * kBottleneckExpansion, 1, 1}}
                              : std::vector<Filter>{{width, 3, stride}, {width, 3, 1}};
        add_block(c10::str("layer", stage + 1, ".", index, "."), channels, filters, stride);
        channels = filters.back().channels;
      }
    }
    fc_ = add_layer("fc", {task.output_size(), channels});
  }

  Tensors forward(const Tensors& batch) override {
    at::Tensor x = apply(stem_, images(batch)).relu_();
    if (x.is_cuda() && !training()) {
      // cuDNN computes with channels last, and would otherwise transpose around each convolution.
      // Not before the stem, where that layout would round the pixels to TF32.
      x = x.contiguous(at::MemoryFormat::ChannelsLast);
    }
    if (imagenet_stem_) {
      x = at::max_pool2d(x, /*kernel_size=*/3, /*stride=*/2, /*padding=*/1);
    }
    for (const Block& block : blocks_) {
      x = apply(block, x);
    }
    if (training()) {
      at::_foreach_add_(batch_counts_, 1);
    }
    // Adaptive average pooling gives the same values, but has no deterministic CUDA backward.
    return linear(fc_, x.mean({2, 3}));
  }

 private:
  Unit add_unit(const std::string& convolution, const std::string& norm, int64_t inputs,
                Filter filter) {
    const auto fan_out = static_cast<double>(filter.channels * filter.kernel * filter.kernel);
    const at::Tensor weight = at::empty({filter.channels, inputs, filter.kernel, filter.kernel});
    Unit unit{filter,
              add_parameter(convolution + ".weight", weight.normal_(0, std::sqrt(2 / fan_out))),
              add_norm(norm, filter.channels),
              add_buffer(norm + ".running_mean", at::empty({filter.channels}).zero_()),
              add_buffer(norm + ".running_var", at::empty({filter.channels}).fill_(1))};
    batch_counts_.push_back(
        add_buffer(norm + ".num_batches_tracked", at::empty({}, at::kLong).zero_()));
    return unit;
  }

  void add_block(const std::string& prefix, int64_t inputs, const std::vector<Filter>& filters,
                 int64_t stride) {
    Block& block = blocks_.emplace_back();
    int64_t channels = inputs;
    for (const Filter& filter : filters) {
      const size_t number = block.units.size() + 1;
      block.units.push_back(add_unit(c10::str(prefix, "conv", number),
                                     c10::str(prefix, "bn", number), channels, filter));
      channels = filter.channels;
    }
    if (stride != 1 || channels != inputs) {
      block.downsample =
          add_unit(prefix + "downsample.0", prefix + "downsample.1", inputs, {channels, 1, stride});
    }
  }

  at::Tensor apply(const Unit& unit, const at::Tensor& input) const {
    const at::Tensor x =
        at::conv2d(input, unit.weight, {}, unit.filter.stride, unit.filter.kernel / 2);
    // PyTorch checks this in Python. The operator itself would put NaN in the running variance.
    if (training() && unit.norm.weight.requires_grad() && x.numel() == unit.filter.channels) {
      throw std::runtime_error(
          "batch norm needs more than one sample in a training batch once the image is 1x1");
    }
    return at::batch_norm(x, unit.norm.weight, unit.norm.bias, unit.running_mean, unit.running_var,
                          training(), kNormMomentum, kNormEpsilon, /*cudnn_enabled=*/true);
  }

  at::Tensor apply(const Block& block, const at::Tensor& input) const {
    at::Tensor x = apply(block.units.front(), input);
    for (size_t i = 1; i < block.units.size(); ++i) {
      x = apply(block.units[i], x.relu_());
    }
    return x.add_(block.downsample ? apply(*block.downsample, input) : input).relu_();
  }

  bool imagenet_stem_;
  Unit stem_{};
  std::vector<Block> blocks_;
  Affine fc_;
  std::vector<at::Tensor> batch_counts_;  ///< together, so that one kernel advances them all
};

}  // namespace

PACKRUN_MODEL(Resnet, "ResNet-18, -34 or -50, with torchvision's tensor names")
