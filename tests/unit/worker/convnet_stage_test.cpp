// The kernels of packrun::conv_stage, on the CPU. test_conv_stages.py compares them with PyTorch.
#include <doctest/doctest.h>

#include <random>
#include <vector>

#include "runner/worker/kernels/conv_stage/stage_math.h"

namespace packrun::convnet {
namespace {

using Numbers = std::vector<float>;

/// Small whole numbers, so that every sum is exact and windows have ties.
Numbers draw(size_t count, unsigned seed) {
  std::mt19937 generator(seed);
  Numbers numbers(count);
  for (float& number : numbers) {
    number = static_cast<float>(generator() % 5) - 2;
  }
  return numbers;
}

struct Results {
  Numbers output;
  Numbers input_gradient;
  Numbers parameter_gradients;
};

struct Problem {
  static constexpr int kSamples = 2;

  StageShape shape;
  Numbers input = draw(size_t{kSamples} * shape.inputs * shape.height * shape.width, 1);
  Numbers weights = draw(shape.weights(), 2);
  Numbers biases = draw(shape.outputs, 3);
  Numbers output_gradient = draw(size_t{kSamples} * shape.outputs * shape.places(), 4);

  Results zeros() const {
    return {Numbers(output_gradient.size()), Numbers(input.size()),
            Numbers(weights.size() + biases.size())};
  }

  /// Calls `visit` with the input's and the weight's index for each product of one convolved pixel.
  void for_each_product(int sample, int channel, int y, int x, const auto& visit) const {
    const int taps = shape.kernel * shape.kernel;
    for (int tap = 0; tap < shape.inputs * taps; ++tap) {
      const int row = y + tap % taps / shape.kernel - shape.padding;
      const int column = x + tap % shape.kernel - shape.padding;
      if (row >= 0 && row < shape.height && column >= 0 && column < shape.width) {
        visit(((sample * shape.inputs + tap / taps) * shape.height + row) * shape.width + column,
              channel * shape.inputs * taps + tap);
      }
    }
  }

  Results by_definition() const {
    Results results = zeros();
    const int across = shape.pooled(shape.width);
    for (int index = 0; index < std::ssize(results.output); ++index) {
      const int channel = index / shape.places() % shape.outputs;
      const auto at_corner = [&](int corner, const auto& visit) {
        const int place = index % shape.places();
        for_each_product(index / shape.places() / shape.outputs, channel,
                         place / across * 2 + corner / 2, place % across * 2 + corner % 2, visit);
      };
      int winner = -1;
      for (int corner = 0; corner < 4; ++corner) {
        float sum = biases[channel];
        at_corner(corner, [&](int pixel, int tap) { sum += input[pixel] * weights[tap]; });
        if (sum > results.output[index]) {
          results.output[index] = sum;
          winner = corner;
        }
      }
      if (winner >= 0) {
        results.parameter_gradients[weights.size() + channel] += output_gradient[index];
        at_corner(winner, [&](int pixel, int tap) {
          results.input_gradient[pixel] += output_gradient[index] * weights[tap];
          results.parameter_gradients[tap] += output_gradient[index] * input[pixel];
        });
      }
    }
    return results;
  }

  template <int Kernel>
  Results by_kernels() const {
    Results results = zeros();
    const size_t count = results.parameter_gradients.size();
    std::vector<uint8_t> places(results.output.size());
    Numbers parts(count * kSamples * shape.parts(), 99);
    results.input_gradient.assign(input.size(), 99);
    const Stage stage{shape,
                      kSamples,
                      input.data(),
                      weights.data(),
                      places.data(),
                      biases.data(),
                      results.output.data(),
                      output_gradient.data(),
                      results.input_gradient.data(),
                      parts.data()};
    for (int sample = 0; sample < kSamples; ++sample) {
      Numbers image(shape.image_floats());
      std::vector<Winner> winners(places.size() / kSamples);
      load_image(stage, sample, image.data(), 0, 1);
      forward<Kernel>(stage, sample, image.data(), 0, 1);
      load_winners(stage, sample, winners.data(), 0, 1);
      weight_gradients<Kernel>(stage, sample, image.data(), winners.data(), 0, 1);
      input_gradients<Kernel>(stage, sample, winners.data(), 0, 1);
    }
    for (size_t index = 0; index < parts.size(); ++index) {
      results.parameter_gradients[index % count] += parts[index];
    }
    return results;
  }
};

TEST_CASE("a fused stage is a convolution, pooling and ReLU, forward and backward") {
  for (const StageShape& shape : {StageShape{1, 6, 12, 12, 5, 2}, StageShape{6, 16, 8, 8, 5, 0},
                                  StageShape{3, 5, 9, 11, 5, 0}, StageShape{3, 1, 7, 4, 3, 1},
                                  StageShape{2, 3, 4, 5, 3, 0}, StageShape{1, 1, 2, 3, 5, 2}}) {
    CAPTURE(shape.height);
    const Problem problem{shape};
    const Results wanted = problem.by_definition();
    const Results found = shape.kernel == 3 ? problem.by_kernels<3>() : problem.by_kernels<5>();
    CHECK(found.output == wanted.output);
    CHECK(found.input_gradient == wanted.input_gradient);
    CHECK(found.parameter_gradients == wanted.parameter_gradients);
  }
}

}  // namespace
}  // namespace packrun::convnet
