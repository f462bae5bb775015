// The fused kernel's code on the CPU. tests/e2e/test_fusion.py compares it with PyTorch on a GPU.
#include <doctest/doctest.h>

#include <algorithm>

#include "runner/worker/kernels/kernels.h"
#include "tests/unit/worker/fused_job.h"

namespace packrun::fused_mlp {
namespace {

using Method = kernels::UpdateRule::Method;
using Numbers = std::vector<double>;

constexpr Limits kH100{132, 32, 232448};
constexpr Limits kA100{108, 32, 166912};
const kernels::UpdateRule kPlain{.learning_rate = 0.125};
const kernels::UpdateRule kMomentum{.learning_rate = 0.05, .weight_decay = 0.01, .momentum = 0.9};
const kernels::UpdateRule kAmsgrad{.method = Method::adamw,
                                   .schedule = {.warmup_steps = 3},
                                   .learning_rate = 0.01,
                                   .weight_decay = 0.1,
                                   .momentum = 0.9,
                                   .beta2 = 0.99,
                                   .epsilon = 1e-4,
                                   .amsgrad = true};

double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::tanh:
      return std::tanh(x);
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::gelu:
      return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

double sample_loss(const FusedJob& job, int64_t sample, const Numbers& outputs) {
  double sum = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double wanted = job.targets[sample * outputs.size() + i];
    const double odds = std::exp(outputs[i]);
    sum += job.loss == Loss::cross_entropy ? odds
           : job.loss == Loss::bce         ? std::log1p(odds) - wanted * outputs[i]
           : job.loss == Loss::mae         ? std::abs(outputs[i] - wanted)
                                           : std::pow(outputs[i] - wanted, 2);
  }
  return job.loss == Loss::cross_entropy ? std::log(sum) - outputs[job.labels[sample]]
                                         : sum / static_cast<double>(outputs.size());
}

/// The mean loss of the job's next batch, in double precision, with one parameter nudged.
double batch_loss(const FusedJob& job, const float* nudged = nullptr, double nudge = 0) {
  const auto read = [&](const float& number) { return number + (&number == nudged ? nudge : 0); };
  const int64_t rows = job.order.rows_in(job.position[0]);
  double sum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t sample = job.order.sample_at(job.position[0], row);
    const auto first = job.inputs.begin() + sample * job.shape.widths.front();
    Numbers values(first, first + job.shape.widths.front());
    for (const FusedJob::Layer& layer : job.layers) {
      Numbers next;
      for (size_t unit = 0; unit < layer.biases.size(); ++unit) {
        double total = read(layer.biases[unit]);
        for (size_t input = 0; input < values.size(); ++input) {
          total += values[input] * read(layer.weights[unit * values.size() + input]);
        }
        next.push_back(&layer == &job.layers.back() ? total : activated(job.activation, total));
      }
      values = next;
    }
    sum += sample_loss(job, sample, values);
  }
  return sum / static_cast<double>(rows);
}

/// Steps `job` with gradients from finite differences, and the separate kernels' optimizer.
void step_by_differences(FusedJob& job) {
  const FusedJob before = job;
  const auto step = [&](const std::vector<float>& old, std::vector<float>& parameters,
                        std::vector<float>& state) {
    constexpr double kNudge = 1e-7;
    std::vector<float> gradients;
    gradients.reserve(old.size());
    for (const float& number : old) {
      gradients.push_back(static_cast<float>(
          (batch_loss(before, &number, kNudge) - batch_loss(before, &number, -kNudge)) / 2 /
          kNudge));
    }
    kernels::Update update{.rule = job.rule, .first_batch = job.position.data(), .tensor_count = 1};
    update.tensors[0] = {parameters.data(), gradients.data(), state.data(), std::ssize(old)};
    kernels::CpuKernels().run(update);
  };
  for (size_t index = 0; index < job.layers.size(); ++index) {
    FusedJob::Layer& layer = job.layers[index];
    step(before.layers[index].weights, layer.weights, layer.weight_state);
    step(before.layers[index].biases, layer.biases, layer.bias_state);
  }
  job.sums[0] += batch_loss(before) * static_cast<double>(job.order.rows_in(job.position[0]++));
}

void check_close(const FusedJob& job, const FusedJob& wanted) {
  const auto close = [](const std::vector<float>& one, const std::vector<float>& other) {
    return std::equal(one.begin(), one.end(), other.begin(),
                      [](float a, float b) { return std::abs(a - b) < 2e-5; });
  };
  for (size_t index = 0; index < job.layers.size(); ++index) {
    CAPTURE(index);
    CHECK(close(job.layers[index].weights, wanted.layers[index].weights));
    CHECK(close(job.layers[index].biases, wanted.layers[index].biases));
    CHECK(close(job.layers[index].weight_state, wanted.layers[index].weight_state));
    CHECK(close(job.layers[index].bias_state, wanted.layers[index].bias_state));
  }
  CHECK(job.sums[0] == doctest::Approx(wanted.sums[0]).epsilon(1e-5));
  CHECK(job.position == wanted.position);
}

TEST_CASE("fused steps follow the gradient of each loss through each activation") {
  const std::vector<FusedJob> jobs{
      {{5, 11, 3}, 3, 8, kMomentum, Activation::tanh, Loss::cross_entropy},
      {{4, 9, 10, 2}, 3, 8, kAmsgrad, Activation::relu, Loss::mse},
      {{3, 9, 2, 9, 1}, 3, 8, kPlain, Activation::sigmoid, Loss::bce},
      {{2, 9, 9}, 3, 8, kMomentum, Activation::gelu, Loss::mae},
      {{8, 8, 8}, 3, 8, kAmsgrad, Activation::silu, Loss::cross_entropy},
      {{1, 1, 1}, 3, 8, kPlain, Activation::identity, Loss::mse}};
  for (const FusedJob& start : jobs) {
    FusedJob wanted = start;
    for (int step = 0; step < 3; ++step) {
      step_by_differences(wanted);
    }
    for (const int blocks : {1, 2, 3}) {
      CAPTURE(&start - jobs.data());
      CAPTURE(blocks);
      FusedJob job = start;
      const Layout layout = lay_out(job.shape, blocks, kH100.shared_bytes).value();
      job.train(layout, 2);
      job.train(layout, 1);  // the short batch
      check_close(job, wanted);
    }
  }
}

TEST_CASE("a layout changes only the rounding") {
  const FusedJob start({150, 70, 90, 5}, 19, 190, kMomentum, Activation::tanh, Loss::cross_entropy);
  FusedJob wanted = start;
  wanted.train(lay_out(start.shape, 1, 1 << 20).value(), 4);
  bool was_tiled = false;
  bool had_far_state = false;
  for (const int blocks : {2, 16}) {
    for (int bytes = 30'000; bytes < 160'000; bytes += bytes / 16) {
      if (const std::optional<Layout> layout = lay_out(start.shape, blocks, bytes)) {
        CHECK(layout->shared_floats * 4 <= bytes);
        was_tiled = was_tiled || layout->layers[1].tile_width < 70;
        had_far_state = had_far_state || !layout->state_is_shared;
        FusedJob job = start;
        job.train(*layout, 4);
        check_close(job, wanted);
        CHECK(job.sums[1] == wanted.sums[1]);
      }
    }
  }
  CHECK(was_tiled);
  CHECK(had_far_state);
}

TEST_CASE("with a recipe too, a layout changes only the rounding, and launches no bit") {
  kernels::UpdateRule rule = kMomentum;
  rule.accumulation = {3, 10};
  rule.average_share = 0.3F;
  FusedJob start({50, 30, 20, 5}, 19, 190, rule, Activation::tanh, Loss::cross_entropy);
  const std::vector<float> class_weights{0.7F, 1.3F};
  start.shape.has_recipe = true;
  start.mixup_alpha = 0.8F;
  start.recipe = {.weight_rates = {{0.1F, 0.01F}, {0.2F, 0}, {0.05F, 0.1F}},
                  .bias_rates = {{0.1F, 0}, {0, 0}, {0.3F, 0}},
                  .moment_count = rule.state_count(),
                  .labels = {class_weights.data(), 2, 2, 0.1F, 4}};
  FusedJob wanted = start;
  const Layout lone = lay_out(start.shape, 1, 1 << 20).value();
  wanted.train(lone, 11);
  CHECK(wanted.layers[0].weights != start.layers[0].weights);
  CHECK(wanted.layers[1].biases == start.layers[1].biases);
  FusedJob pieces = start;
  for (const int steps : {1, 4, 6}) {
    pieces.train(lone, steps);
  }
  CHECK(pieces.layers == wanted.layers);
  CHECK(pieces.label_sums == wanted.label_sums);
  for (const int bytes : {32'000, 200'000}) {
    FusedJob job = start;
    job.train(lay_out(start.shape, 3, bytes).value(), 11);
    check_close(job, wanted);
    CHECK(job.label_sums == wanted.label_sums);
  }
}

TEST_CASE("how steps are divided among launches changes no bit") {
  FusedJob whole({6, 20, 12, 3}, 20, 400, kAmsgrad, Activation::gelu, Loss::cross_entropy);
  FusedJob pieces = whole;
  const Layout layout = lay_out(whole.shape, 1, kH100.shared_bytes).value();
  whole.train(layout, 2 * kMostChunkSteps + 5);
  for (const int steps : {1, kMostChunkSteps + 3, kMostChunkSteps, 1}) {
    pieces.train(layout, steps);
  }
  CHECK(whole.layers == pieces.layers);
  CHECK(whole.sums == pieces.sums);
}

TEST_CASE("a NaN in the data reaches the loss through every activation") {
  for (const Activation activation : {Activation::relu, Activation::tanh, Activation::sigmoid,
                                      Activation::gelu, Activation::silu}) {
    FusedJob job({4, 8, 3}, 4, 4, kPlain, activation, Loss::cross_entropy);
    job.inputs[0] = std::numeric_limits<float>::quiet_NaN();
    job.train(lay_out(job.shape, 1, kH100.shared_bytes).value(), 1);
    CHECK(std::isnan(job.sums[0]));
  }
}

TEST_CASE("small chains are fused, and those that fill a GPU are not") {
  for (const Limits& gpu : {kH100, kA100}) {
    CHECK(choose_layout({{256, 512, 10}, 25, 1}, gpu));
    CHECK(choose_layout({{20, 64, 64, 1}, 32, 2}, gpu));
    CHECK_FALSE(choose_layout({{4096, 4096, 4096, 10}, 4096, 1}, gpu));
    CHECK_FALSE(choose_layout({{256, 512, 10}, 1024, 1}, gpu));
    CHECK_FALSE(choose_layout({{60'000, 60'000, 60'000}, 1, 2}, gpu));
    CHECK_FALSE(choose_layout({{256, 10}, 25, 1}, gpu));
    CHECK_FALSE(choose_layout({std::vector<int64_t>(kMostLayers + 2, 8), 8, 1}, gpu));
  }
  CHECK_FALSE(choose_layout({{256, 512, 10}, 25, 1}, {40, 0, 65536}));
}

}  // namespace
}  // namespace packrun::fused_mlp
