// A convolution, 2x2 max pooling and ReLU in one pass, for layers with few channels. cuDNN needs
// five kernels forward and a dozen backward for them, and leaves most of each tile empty.
//
// A block works on one sample. Each function takes the items `first`, `first + stride` and so on,
// so that a test can run them all on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define PACKRUN_STAGE_FUNCTION __host__ __device__ __forceinline__
#else
#define PACKRUN_STAGE_FUNCTION inline
#endif
// Keeps a loop's arrays in registers.
#ifdef __CUDA_ARCH__
#define PACKRUN_STAGE_UNROLLED _Pragma("unroll")
#else
#define PACKRUN_STAGE_UNROLLED
#endif

// NOLINTBEGIN(modernize-avoid-c-arrays, modernize-loop-convert): this is device code.
namespace packrun::convnet {

/// The place in its 2x2 window of each result, or this where ReLU cut it off.
inline constexpr uint8_t kNoWinner = 4;
inline constexpr int kStageThreads = 256;

/// Where a pooled result came from. Only there is the convolution's gradient not zero.
struct alignas(8) Winner {
  float gradient;
  int16_t y;
  int16_t x;
};

struct StageShape {
  int inputs = 0;  ///< channels
  int outputs = 0;
  int height = 0;  ///< of the input
  int width = 0;
  int kernel = 0;
  int padding = 0;

  PACKRUN_STAGE_FUNCTION int pooled(int side) const {
    return (side + 2 * padding - kernel + 1) / 2;
  }
  PACKRUN_STAGE_FUNCTION int places() const { return pooled(height) * pooled(width); }
  /// Of the part of the padded input that is used.
  PACKRUN_STAGE_FUNCTION int padded(int side) const { return 2 * pooled(side) + kernel - 1; }
  PACKRUN_STAGE_FUNCTION int image_floats() const {
    return inputs * padded(height) * padded(width);
  }
  PACKRUN_STAGE_FUNCTION int weights() const { return outputs * inputs * kernel * kernel; }

  PACKRUN_STAGE_FUNCTION int forward_items() const { return (outputs + 1) / 2 * places(); }
  PACKRUN_STAGE_FUNCTION int input_items() const { return (inputs + 1) / 2 * height * width; }
  /// An item is a row of a kernel, or a bias, over one part of the places.
  PACKRUN_STAGE_FUNCTION int weight_items() const { return parts() * weight_rows(); }
  PACKRUN_STAGE_FUNCTION int weight_rows() const { return outputs * (inputs * kernel + 1); }
  PACKRUN_STAGE_FUNCTION int parts() const {
    return weight_rows() < kStageThreads ? kStageThreads / weight_rows() : 1;
  }

  size_t forward_bytes() const { return image_floats() * sizeof(float); }
  size_t backward_bytes() const { return forward_bytes() + sizeof(Winner) * outputs * places(); }
};

/// Contiguous tensors. The first four are for both passes.
struct Stage {
  StageShape shape;
  int samples = 0;
  const float* input = nullptr;
  const float* weights = nullptr;
  uint8_t* winners = nullptr;
  const float* biases = nullptr;
  float* output = nullptr;
  const float* output_gradient = nullptr;
  float* input_gradient = nullptr;  ///< null if it is not wanted
  /// For each sample and part: those of the weights, then those of the biases.
  float* parameter_gradients = nullptr;
};

PACKRUN_STAGE_FUNCTION void load_image(const Stage& stage, int64_t sample, float* image, int first,
                                       int stride) {
  const StageShape& shape = stage.shape;
  const int width = shape.padded(shape.width);
  const int height = shape.padded(shape.height);
  const float* __restrict__ input =
      stage.input + sample * shape.inputs * shape.height * shape.width;
  for (int index = first; index < shape.image_floats(); index += stride) {
    const int row = index / width;
    const int x = index % width - shape.padding;
    const int y = row % height - shape.padding;
    const bool is_inside = x >= 0 && x < shape.width && y >= 0 && y < shape.height;
    image[index] = is_inside ? input[(row / height * shape.height + y) * shape.width + x] : 0;
  }
}

PACKRUN_STAGE_FUNCTION void load_winners(const Stage& stage, int64_t sample, Winner* winners,
                                         int first, int stride) {
  const StageShape& shape = stage.shape;
  const int count = shape.outputs * shape.places();
  const int width = shape.pooled(shape.width);
  for (int index = first; index < count; index += stride) {
    const int winner = stage.winners[sample * count + index];
    const float gradient = stage.output_gradient[sample * count + index];
    const int place = index % shape.places();
    winners[index] = {winner == kNoWinner ? 0 : gradient,
                      static_cast<int16_t>(place / width * 2 + winner / 2 % 2),
                      static_cast<int16_t>(place % width * 2 + winner % 2)};
  }
}

PACKRUN_STAGE_FUNCTION void pool(const Stage& stage, int64_t index, const float (&sums)[4],
                                 float bias) {
  float best = sums[0] + bias;
  uint8_t winner = 0;
  for (uint8_t corner = 1; corner < 4; ++corner) {
    // As in PyTorch, the first of equals wins, and a NaN gets through.
    if (const float value = sums[corner] + bias; value > best || value != value) {
      best = value;
      winner = corner;
    }
  }
  stage.output[index] = best <= 0 ? 0 : best;
  stage.winners[index] = best <= 0 ? kNoWinner : winner;
}

/// An item is one place of two output channels.
template <int Kernel>
PACKRUN_STAGE_FUNCTION void forward(const Stage& stage, int64_t sample, const float* image,
                                    int first, int stride) {
  struct alignas(8) Pair {
    float at[2];
  };
  const StageShape& shape = stage.shape;
  const int width = shape.padded(shape.width);
  const int across = shape.pooled(shape.width);
  for (int item = first; item < shape.forward_items(); item += stride) {
    const int place = item % shape.places();
    const int channel = item / shape.places() * 2;
    const int channels[2]{channel, channel + 1 < shape.outputs ? channel + 1 : channel};
    float sums[2][4]{};
    for (int input = 0; input < shape.inputs; ++input) {
      const float* corner = image +
                            (input * shape.padded(shape.height) + place / across * 2) * width +
                            place % across * 2;
      float patch[Kernel + 1][Kernel + 1];
      for (int y = 0; y <= Kernel; ++y) {
        for (int x = 0; x <= Kernel; x += 2) {
          const Pair pair = *reinterpret_cast<const Pair*>(corner + y * width + x);
          patch[y][x] = pair.at[0];
          patch[y][x + 1] = pair.at[1];
        }
      }
      PACKRUN_STAGE_UNROLLED
      for (int which = 0; which < 2; ++which) {
        const float* weights =
            stage.weights + (channels[which] * shape.inputs + input) * Kernel * Kernel;
        for (int y = 0; y < Kernel; ++y) {
          for (int x = 0; x < Kernel; ++x) {
            for (int at = 0; at < 4; ++at) {
              sums[which][at] += weights[y * Kernel + x] * patch[y + at / 2][x + at % 2];
            }
          }
        }
      }
    }
    PACKRUN_STAGE_UNROLLED
    for (int which = 0; which < 2; ++which) {
      pool(stage, (sample * shape.outputs + channels[which]) * shape.places() + place, sums[which],
           stage.biases[channels[which]]);
    }
  }
}

template <int Kernel>
PACKRUN_STAGE_FUNCTION void weight_gradients(const Stage& stage, int64_t sample, const float* image,
                                             const Winner* winners, int first, int stride) {
  const StageShape& shape = stage.shape;
  const int width = shape.padded(shape.width);
  const int kernel_rows = shape.weights() / Kernel;
  const int parts = shape.parts();
  for (int item = first; item < shape.weight_items(); item += stride) {
    const int part = item / shape.weight_rows();
    const int row = item % shape.weight_rows();
    const bool is_bias = row >= kernel_rows;
    const int channel = is_bias ? row - kernel_rows : row / Kernel / shape.inputs;
    const float* inputs =
        image + (row / Kernel % shape.inputs * shape.padded(shape.height) + row % Kernel) * width;
    float sums[Kernel]{};
    float total = 0;
    for (int place = part; place < shape.places(); place += parts) {
      const Winner winner = winners[channel * shape.places() + place];
      total += winner.gradient;
      for (int x = 0; x < Kernel; ++x) {
        sums[x] += winner.gradient * inputs[winner.y * width + winner.x + x];
      }
    }
    float* gradients =
        stage.parameter_gradients + (sample * parts + part) * (shape.weights() + shape.outputs);
    if (is_bias) {
      gradients[shape.weights() + channel] = total;
      continue;
    }
    for (int x = 0; x < Kernel; ++x) {
      gradients[row * Kernel + x] = sums[x];
    }
  }
}

/// An item is one pixel of two input channels.
template <int Kernel>
PACKRUN_STAGE_FUNCTION void input_gradients(const Stage& stage, int64_t sample,
                                            const Winner* winners, int first, int stride) {
  constexpr int kReach = (Kernel + 1) / 2;  // windows in each direction that can see a pixel
  const StageShape& shape = stage.shape;
  const int pixels = shape.height * shape.width;
  const int down = shape.pooled(shape.height);
  const int across = shape.pooled(shape.width);
  for (int item = first; item < shape.input_items(); item += stride) {
    const int pixel = item % pixels;
    const int input = item / pixels * 2;
    const int second = input + 1 < shape.inputs ? 1 : 0;
    const int y = pixel / shape.width + shape.padding;
    const int x = pixel % shape.width + shape.padding;
    float sums[2]{};
    for (int channel = 0; channel < shape.outputs; ++channel) {
      const float* weights = stage.weights + (channel * shape.inputs + input) * Kernel * Kernel;
      PACKRUN_STAGE_UNROLLED
      for (int window = 0; window < kReach * kReach; ++window) {
        const int row = y / 2 - window / kReach;
        const int column = x / 2 - window % kReach;
        const bool exists = row >= 0 && row < down && column >= 0 && column < across;
        const Winner winner = winners[exists ? (channel * down + row) * across + column : 0];
        const auto below = static_cast<unsigned>(y - winner.y);
        const auto right = static_cast<unsigned>(x - winner.x);
        const bool is_seen = exists && below < Kernel && right < Kernel;
        const unsigned tap = is_seen ? below * Kernel + right : 0;
        const float gradient = is_seen ? winner.gradient : 0;
        sums[0] += gradient * weights[tap];
        sums[1] += gradient * weights[second * Kernel * Kernel + tap];
      }
    }
    float* gradients = stage.input_gradient + (sample * shape.inputs + input) * pixels + pixel;
    gradients[0] = sums[0];
    gradients[second * pixels] = sums[1];
  }
}

}  // namespace packrun::convnet
// NOLINTEND(modernize-avoid-c-arrays, modernize-loop-convert)
