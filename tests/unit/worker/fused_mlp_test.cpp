// The fused kernel's code on the CPU. tests/e2e/test_fusion.py compares it with PyTorch.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "runner/worker/kernels/kernels.h"
#include "tests/unit/worker/fused_job.h"

namespace packrun::fused_mlp {
namespace {

using Method = kernels::UpdateRule::Method;
using Numbers = std::vector<double>;

constexpr int kSeveralThreads = 4;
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

struct Moments {
  double mean;
  double variance;
};

Moments moments_of(const Numbers& numbers) {
  const auto count = static_cast<double>(numbers.size());
  Moments moments{std::reduce(numbers.begin(), numbers.end()) / count, 0};
  for (const double number : numbers) {
    moments.variance += std::pow(number - moments.mean, 2) / count;
  }
  return moments;
}

/// The job's next batch in double precision, with one parameter nudged.
class Pass {
 public:
  explicit Pass(const FusedJob& job, const float* nudged = nullptr, double nudge = 0)
      : job_(job), nudged_(nudged), nudge_(nudge) {
    const int64_t batch = job.position[0];
    std::vector<Numbers> rows;
    for (int64_t row = 0; row < job.order.rows_in(batch); ++row) {
      const auto first = job.inputs.begin() + job.order.sample_at(batch, row) * job.shape.widths[0];
      rows.emplace_back(first, first + job.shape.widths[0]);
    }
    for (size_t index = 0; index < job.layers.size(); ++index) {
      for (Numbers& row : rows) {
        row = sums_of(job.layers[index], row);
      }
      if (index + 1 < job.layers.size()) {
        finish_hidden(static_cast<int>(index), rows);
      }
    }
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      loss += sample_loss(job, job.order.sample_at(batch, row), rows[row]) /
              static_cast<double>(rows.size());
    }
  }

  double loss = 0;
  std::vector<std::vector<Moments>> columns;  ///< of each hidden layer's sums

 private:
  double read(const float& number) const { return number + (&number == nudged_ ? nudge_ : 0); }

  Numbers sums_of(const FusedJob::Layer& layer, const Numbers& inputs) const {
    Numbers sums(layer.weights.values.size() / inputs.size());
    for (size_t unit = 0; unit < sums.size(); ++unit) {
      sums[unit] = layer.biases.values.empty() ? 0 : read(layer.biases.values[unit]);
      for (size_t input = 0; input < inputs.size(); ++input) {
        sums[unit] += inputs[input] * read(layer.weights.values[unit * inputs.size() + input]);
      }
    }
    return sums;
  }

  void finish_hidden(int index, std::vector<Numbers>& rows) {
    const FusedJob::Layer& layer = job_.layers[index];
    const Norm norm = job_.shape.norms.at(index);
    const uint64_t key = Dropout::key_of(job_.order.seed, job_.position[0]);
    columns.emplace_back();
    for (size_t unit = 0; norm == Norm::batch && unit < rows[0].size(); ++unit) {
      Numbers column;
      for (const Numbers& row : rows) {
        column.push_back(row[unit]);
      }
      columns.back().push_back(moments_of(column));
    }
    for (int row = 0; row < std::ssize(rows); ++row) {
      const Moments of_row = moments_of(rows[row]);
      for (int unit = 0; unit < std::ssize(rows[row]); ++unit) {
        double& value = rows[row][unit];
        if (norm != Norm::none) {
          const auto [mean, variance] = norm == Norm::batch ? columns.back()[unit] : of_row;
          value = (value - mean) / std::sqrt(variance + FusedJob::kEpsilon) *
                      read(layer.scales.values[unit]) +
                  read(layer.shifts.values[unit]);
        }
        value = activated(job_.activation, value) * job_.dropout.factor(key, index, row, unit);
      }
    }
  }

  const FusedJob& job_;
  const float* nudged_;
  double nudge_;
};

constexpr std::array kTrained{&FusedJob::Layer::weights, &FusedJob::Layer::biases,
                              &FusedJob::Layer::scales, &FusedJob::Layer::shifts};

/// Steps `job` with gradients from finite differences, and the separate kernels' optimizer.
void step_by_differences(FusedJob& job) {
  constexpr double kNudge = 1e-7;
  const FusedJob before = job;
  kernels::Update update{.rule = job.rule, .first_batch = job.position.data()};
  std::deque<std::vector<float>> gradients;
  double squares = 0;
  for (size_t index = 0; index < job.layers.size(); ++index) {
    for (const auto member : kTrained) {
      std::vector<float>& own = gradients.emplace_back();
      for (const float& number : (before.layers[index].*member).values) {
        own.push_back(static_cast<float>(
            (Pass(before, &number, kNudge).loss - Pass(before, &number, -kNudge).loss) / 2 /
            kNudge));
        squares += own.back() * own.back();
      }
      if (FusedJob::Trained& trained = job.layers[index].*member; !own.empty()) {
        update.tensors[update.tensor_count++] = {trained.values.data(), own.data(),
                                                 trained.state.data(), std::ssize(own)};
      }
    }
  }
  const auto norm = static_cast<float>(std::sqrt(squares));
  update.gradient_norm = job.shape.clips ? &norm : nullptr;
  kernels::CpuKernels().run(update);

  const Pass pass(before);
  const auto rows = static_cast<double>(job.order.rows_in(job.position[0]++));
  job.sums[0] += pass.loss * rows;
  for (size_t index = 0; index < pass.columns.size(); ++index) {
    FusedJob::Layer& layer = job.layers[index];
    for (size_t unit = 0; unit < layer.running_means.size(); ++unit) {
      const auto [mean, variance] = pass.columns[index][unit];
      layer.running_means[unit] =
          std::lerp(layer.running_means[unit], static_cast<float>(mean), FusedJob::kNormMomentum);
      layer.running_variances[unit] =
          std::lerp(layer.running_variances[unit], static_cast<float>(variance * rows / (rows - 1)),
                    FusedJob::kNormMomentum);
    }
    for (int64_t& count : layer.batch_count) {
      ++count;
    }
  }
}

void check_close(const FusedJob& job, const FusedJob& wanted) {
  const auto close = [](const std::vector<float>& one, const std::vector<float>& other) {
    return std::ranges::equal(one, other, [](float a, float b) { return std::abs(a - b) < 2e-5; });
  };
  for (size_t index = 0; index < job.layers.size(); ++index) {
    CAPTURE(index);
    const FusedJob::Layer& found = job.layers[index];
    const FusedJob::Layer& layer = wanted.layers[index];
    for (const auto member : kTrained) {
      CHECK(close((found.*member).values, (layer.*member).values));
      CHECK(close((found.*member).state, (layer.*member).state));
    }
    CHECK(close(found.running_means, layer.running_means));
    CHECK(close(found.running_variances, layer.running_variances));
    CHECK(found.batch_count == layer.batch_count);
  }
  CHECK(job.sums[0] == doctest::Approx(wanted.sums[0]).epsilon(1e-5));
  CHECK(job.position == wanted.position);
}

/// Two full batches and a short one, by teams of each size.
void check_follows_gradient(const std::vector<FusedJob>& jobs) {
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
      job.train(layout, 2, kSeveralThreads);
      job.train(layout, 1);
      check_close(job, wanted);
    }
  }
}

kernels::UpdateRule clipped(kernels::UpdateRule rule, double most) {
  rule.max_gradient_norm = most;
  return rule;
}

/// One with everything that the full kernel has.
FusedJob with_every_option(kernels::UpdateRule rule) {
  rule.accumulation = {3, 10};
  rule.average_share = 0.3F;
  return FusedJob({50, 30, 70, 20, 5}, 19, 190, clipped(rule, 0.5), Activation::tanh,
                  Loss::cross_entropy)
      .with_norm(0, Norm::layer)
      .with_norm(1, Norm::batch)
      .with_norm(2, Norm::layer)
      .without_biases(1)
      .with_dropout(0.2);
}

TEST_CASE("fused steps follow the gradient of each loss through each activation") {
  check_follows_gradient({{{5, 11, 3}, 3, 8, kMomentum, Activation::tanh, Loss::cross_entropy},
                          {{4, 9, 10, 2}, 3, 8, kAmsgrad, Activation::relu, Loss::mse},
                          {{3, 9, 2, 9, 1}, 3, 8, kPlain, Activation::sigmoid, Loss::bce},
                          {{2, 9, 9}, 3, 8, kMomentum, Activation::gelu, Loss::mae},
                          {{8, 8, 8}, 3, 8, kAmsgrad, Activation::silu, Loss::cross_entropy},
                          {{1, 1, 1}, 3, 8, kPlain, Activation::identity, Loss::mse}});
}

TEST_CASE("fused steps follow the gradient through dropout, norms and clipping") {
  const auto job = [](std::vector<int64_t> widths, const kernels::UpdateRule& rule,
                      Activation between) {
    return FusedJob(std::move(widths), 9, 22, rule, between, Loss::cross_entropy);
  };
  check_follows_gradient({job({3, 11, 9, 3}, kMomentum, Activation::tanh).with_dropout(0.3),
                          job({3, 9, 2}, kMomentum, Activation::relu).with_dropout(1),
                          job({3, 11, 9, 3}, kMomentum, Activation::relu)
                              .with_norm(0, Norm::batch)
                              .with_norm(1, Norm::batch),
                          job({3, 17, 9, 3}, kAmsgrad, Activation::gelu)
                              .with_norm(0, Norm::layer)
                              .with_norm(1, Norm::layer),
                          job({3, 9, 2}, kAmsgrad, Activation::silu)
                              .with_norm(0, Norm::batch)
                              .without_biases(0)
                              .without_biases(1)
                              .with_dropout(0.5),
                          job({3, 11, 9, 3}, clipped(kMomentum, 0.05), Activation::tanh),
                          job({3, 9, 3}, clipped(kPlain, 100), Activation::tanh),
                          job({3, 9, 9, 3}, clipped(kMomentum, 0.1), Activation::tanh)
                              .with_norm(1, Norm::layer)
                              .without_biases(1)
                              .without_biases(2)});
}

TEST_CASE("with every option, a layout changes only the rounding, and launches no bit") {
  const FusedJob start = with_every_option(kMomentum);
  FusedJob wanted = start;
  const Layout lone = lay_out(start.shape, 1, 1 << 20).value();
  wanted.train(lone, kMostChunkSteps + 3);
  FusedJob pieces = start;
  for (const int steps : {1, 4, kMostChunkSteps - 2}) {
    pieces.train(lone, steps);
  }
  CHECK(pieces.layers == wanted.layers);

  wanted = start;
  wanted.train(lone, 7);
  for (const auto& [blocks, bytes, is_near] : {std::tuple(3, 46'000, false), {12, 200'000, true}}) {
    const Layout layout = lay_out(start.shape, blocks, bytes).value();
    CHECK(layout.state_is_shared == is_near);
    FusedJob job = start;
    job.train(layout, 7, kSeveralThreads);
    check_close(job, wanted);
  }
}

TEST_CASE("batch norm keeps its precision where the mean is far from zero") {
  FusedJob job({3, 8, 2}, 64, 64, kPlain, Activation::tanh, Loss::cross_entropy);
  job.with_norm(0, Norm::batch).layers[0].biases.values.assign(8, 3000);
  FusedJob wanted = job;
  step_by_differences(wanted);
  job.train(lay_out(job.shape, 1, kH100.shared_bytes).value(), 1);
  for (size_t unit = 0; unit < 8; ++unit) {
    CHECK(job.layers[0].running_variances[unit] ==
          doctest::Approx(wanted.layers[0].running_variances[unit]).epsilon(1e-4));
  }
}

TEST_CASE("dropout drops its share, whatever it does to any neighbour") {
  constexpr int kSide = 32;
  constexpr double kCount = kSide * kSide * kSide;
  using Place = std::array<int, 5>;  // seed, batch, layer, row and unit
  for (const double share : {0.1, 0.5}) {
    const Dropout dropout = Dropout::of(share);
    CHECK(dropout.scale == doctest::Approx(1 / (1 - share)));
    const auto drops = [&](Place at) {
      return dropout.factor(Dropout::key_of(at[0], at[1]), at[2], at[3], at[4]) == 0;
    };
    // The first is the same place again.
    for (const Place& shift : std::vector<Place>{{},
                                                 {1},
                                                 {0, 1},
                                                 {0, 0, 1},
                                                 {0, 0, 0, 1},
                                                 {0, 0, 0, 512},
                                                 {0, 0, 0, 0, 1},
                                                 {0, 0, 0, 0, 1 << 15}}) {
      int both = 0;
      for (int number = 0; number < kSide * kSide * kSide; ++number) {
        const Place at{0, number / kSide / kSide, 0, number / kSide % kSide, number % kSide};
        Place other;
        std::ranges::transform(at, shift, other.begin(), std::plus());
        both += drops(at) && drops(other) ? 1 : 0;
      }
      const double chance = shift == Place{} ? share : share * share;
      CHECK(std::abs(both - chance * kCount) < 4 * std::sqrt(kCount * chance * (1 - chance)));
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
                  .labels = {class_weights.data(), 2, 2, 0.1F, 4}};
  FusedJob wanted = start;
  const Layout lone = lay_out(start.shape, 1, 1 << 20).value();
  wanted.train(lone, 11);
  CHECK(wanted.layers[0].weights.values != start.layers[0].weights.values);
  CHECK(wanted.layers[1].biases.values == start.layers[1].biases.values);
  FusedJob pieces = start;
  for (const int steps : {1, 4, 6}) {
    pieces.train(lone, steps);
  }
  CHECK(pieces.layers == wanted.layers);
  CHECK(pieces.label_sums == wanted.label_sums);
  std::set<int> shared_runs;
  for (int bytes = 32'000; bytes < 64'000; bytes += 1000) {
    const Layout layout = lay_out(start.shape, 3, bytes).value();
    if (shared_runs.insert(layout.state_is_shared ? layout.near_count : 0).second) {
      FusedJob job = start;
      job.train(layout, 4, kSeveralThreads);  // which ends within a step
      job.train(layout, 7);
      check_close(job, wanted);
      CHECK(job.label_sums == wanted.label_sums);
    }
  }
  CHECK(shared_runs == std::set{0, 1, 3});
}

TEST_CASE("the recipe's kernel drops out as the full one does") {
  FusedJob job({5, 30, 20}, 9, 45, kMomentum, Activation::tanh, Loss::cross_entropy);
  job.shape.has_recipe = true;
  job.recipe = {.weight_rates = {{0.1F, 0}, {0.1F, 0}}};
  FusedJob whole = job;
  FusedJob wanted = job.with_dropout(0.4);
  Layout layout = lay_out(job.shape, 1, 1 << 20).value();
  REQUIRE(layout.kernel == Kernel::recipe);
  job.train(layout, 4);
  layout.kernel = Kernel::full;
  wanted.train(layout, 4);
  check_close(job, wanted);
  whole.train(lay_out(whole.shape, 1, 1 << 20).value(), 4);
  CHECK(whole.layers != job.layers);
}

TEST_CASE("accumulating and averaging take no more multiprocessors than Adam alone") {
  const ChainShape plain{{256, 512, 10}, 25, 2};
  const ChainShape whole{.widths = plain.widths,
                         .batch_size = 25,
                         .state_count = 4,
                         .has_recipe = true,
                         .batches_per_step = 2,
                         .recipe_count = 2};
  CHECK(choose_layout(whole, kH100).value().blocks == choose_layout(plain, kH100).value().blocks);
}

TEST_CASE("bf16 rounds to the nearest, ties to even, and keeps a NaN") {
  using kernels::nearest_bf16;
  CHECK(nearest_bf16(1 + 0x1p-8F) == 1);
  CHECK(nearest_bf16(1 + 0x1.01p-8F) == 1 + 0x1p-7F);
  CHECK(nearest_bf16(-1 - 0x3p-8F) == -1 - 0x1p-6F);
  CHECK(std::isinf(nearest_bf16(std::numeric_limits<float>::max())));
  CHECK(std::isnan(nearest_bf16(std::bit_cast<float>(0x7fffffff))));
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
    CHECK(choose_layout(
        {.widths = {256, 512, 10}, .batch_size = 25, .state_count = 1, .has_dropout = true}, gpu));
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
