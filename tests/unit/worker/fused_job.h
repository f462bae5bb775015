// A small job for the fused kernel, with random data, and the kernel's code run by threads.
#pragma once

#include <barrier>
#include <deque>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "runner/worker/kernels/fused_mlp/steps.h"

namespace packrun::fused_mlp {

struct FusedJob {
  static constexpr float kEpsilon = 1e-2F;
  static constexpr float kNormMomentum = 0.25F;

  /// What a layer lacks is empty.
  struct Trained {
    std::vector<float> values;
    std::vector<float> state;

    bool operator==(const Trained&) const = default;
  };

  struct Layer {
    Trained weights;
    Trained biases;
    Trained scales;
    Trained shifts;
    std::vector<float> running_means;
    std::vector<float> running_variances;
    std::vector<int64_t> batch_count;

    bool operator==(const Layer&) const = default;
  };

  FusedJob(std::vector<int64_t> widths, int64_t batch_size, int64_t samples,
           const kernels::UpdateRule& update, Activation between, Loss objective)
      : shape{std::move(widths), batch_size, update.run_count()},
        order{samples, batch_size, true, 7},
        rule(update),
        activation(between),
        loss(objective) {
    shape.clips = rule.max_gradient_norm > 0;
    shape.recipe_count = rule.run_count() - rule.state_count();
    for (size_t index = 1; index < shape.widths.size(); ++index) {
      const int64_t outputs = shape.widths[index];
      const int64_t weights = outputs * shape.widths[index - 1];
      const float bound = 1 / std::sqrt(static_cast<float>(shape.widths[index - 1]));
      layers.push_back({trained(weights, -bound, bound), trained(outputs, -bound, bound)});
    }
    inputs = draw(samples * shape.widths.front(), -2, 2);
    targets = draw(samples * shape.widths.back(), 0, 1);
    for (int64_t sample = 0; sample < samples; ++sample) {
      labels.push_back(static_cast<int64_t>(generator_() % shape.widths.back()));
    }
  }

  FusedJob& with_dropout(double share) {
    dropout = Dropout::of(share);
    shape.has_dropout = true;
    return *this;
  }

  FusedJob& with_norm(size_t index, Norm kind) {
    const int64_t units = shape.widths[index + 1];
    Layer& layer = layers[index];
    shape.norms.at(index) = kind;
    layer.scales = trained(units, 0.5, 1.5);
    layer.shifts = trained(units, -0.5, 0.5);
    if (kind == Norm::batch) {
      layer.running_means = draw(units, -1, 1);
      layer.running_variances = draw(units, 1, 2);
      layer.batch_count = {5};
    }
    return *this;
  }

  FusedJob& without_biases(size_t index) {
    layers[index].biases = {};
    shape.lacks_biases = true;
    return *this;
  }

  Training training(const Layout& layout, int steps) {
    const auto place = [](auto& numbers) { return numbers.empty() ? nullptr : numbers.data(); };
    constexpr float kUnset = std::numeric_limits<float>::quiet_NaN();
    const auto width = static_cast<int>(shape.widths.front());
    const bool has_labels = loss == Loss::cross_entropy;
    const auto answers = static_cast<int>(has_labels ? 1 : shape.widths.back());
    const int64_t rows = (shape.batch_size + 3) / 4 * 4;
    workspace.assign(layout.workspace_floats, kUnset);
    gathered_inputs.assign(layout.chunk_steps * rows * width, kUnset);
    gathered_targets.assign(layout.chunk_steps * rows * answers, -1);

    Training training{.layout = layout, .rule = rule, .loss = loss};
    const Recipe::Rates rates{static_cast<float>(rule.learning_rate),
                              static_cast<float>(rule.weight_decay)};
    const auto parameter = [&](Trained& own) {
      return Parameter{place(own.values), place(own.state), rates};
    };
    training.recipe = recipe;
    training.recipe.moment_count = rule.state_count();
    for (size_t index = 0; index < layers.size(); ++index) {
      Layer& layer = layers[index];
      training.layers[index] = {place(layer.weights.values), place(layer.biases.values),
                                place(layer.weights.state), place(layer.biases.state), activation};
      training.options[index] = {{{parameter(layer.scales), parameter(layer.shifts)},
                                  kEpsilon,
                                  kNormMomentum,
                                  place(layer.running_means),
                                  place(layer.running_variances),
                                  place(layer.batch_count)},
                                 dropout};
      if (!shape.has_recipe) {
        training.recipe.weight_rates[index] = training.recipe.bias_rates[index] = rates;
      }
    }
    training.position = place(position);
    training.sums = place(sums);
    training.workspace = place(workspace);
    training.gather = {.order = order,
                       .first_batch = training.position,
                       .batches = steps,
                       .rows = static_cast<int>(order.rows_in(position[0])),
                       .field_count = 2};
    training.gather.mixup_alpha = mixup_alpha;
    training.recipe.label_sums = shape.has_recipe ? place(label_sums) : nullptr;
    using kernels::Storage;
    training.gather.fields[Training::kInputField] = {
        place(inputs), place(gathered_inputs), Storage::floats, width, rows * width, true};
    training.gather.fields[Training::kTargetField] = {
        has_labels ? static_cast<void*>(place(labels)) : place(targets), place(gathered_targets),
        has_labels ? Storage::integers : Storage::floats, answers, rows * answers};
    return training;
  }

  /// Memory that the kernel must write before it reads holds NaN. Under ThreadSanitizer, several
  /// `threads` in each block show a missing barrier.
  void train(const Layout& layout, int steps, int threads = 1) {
    const Training launch = training(layout, steps);
    std::barrier meeting(layout.blocks * threads);
    std::deque<std::barrier<>> syncs;
    std::deque<std::vector<float>> memories;
    std::vector<std::jthread> running;
    for (int block = 0; block < layout.blocks; ++block) {
      syncs.emplace_back(threads);
      float* const shared =
          memories.emplace_back(layout.shared_floats, std::numeric_limits<float>::quiet_NaN())
              .data();
      for (int thread = 0; thread < threads; ++thread) {
        const ThreadTeam team{block, thread, threads, &syncs.back(), &meeting};
        running.emplace_back([&launch, team, shared] {
          with_kernel(launch.layout.kernel, [&](auto kind) {
            Steps<ThreadTeam, decltype(kind)::value>(launch, team, shared).run();
          });
        });
      }
    }
  }

  ChainShape shape;
  kernels::SampleOrder order;
  kernels::UpdateRule rule;
  Activation activation;
  Loss loss;
  Recipe recipe;
  Dropout dropout;
  float mixup_alpha = 0;
  std::vector<double> label_sums{0, 0};
  std::vector<Layer> layers;
  std::vector<float> inputs;
  std::vector<float> targets;
  std::vector<int64_t> labels;
  std::vector<int64_t> position{0};
  std::vector<double> sums{0, 0};
  std::vector<float> workspace;
  std::vector<float> gathered_inputs;
  std::vector<int64_t> gathered_targets;

 private:
  struct ThreadTeam {
    static constexpr int kRowThreads = 1;

    int block_number;
    int thread_number;
    int thread_count;
    std::barrier<>* of_block;
    std::barrier<>* of_team;

    int block() const { return block_number; }
    int thread() const { return thread_number; }
    int threads() const { return thread_count; }
    void sync() const { of_block->arrive_and_wait(); }
    void meet() const { of_team->arrive_and_wait(); }
    static void fetch(Quad& shared, const Quad& global) { shared = global; }
    void fetched() const { sync(); }
  };

  std::vector<float> draw(int64_t count, float low, float high) {
    std::vector<float> numbers(count);
    for (float& number : numbers) {
      number = std::uniform_real_distribution(low, high)(generator_);
    }
    return numbers;
  }

  Trained trained(int64_t count, float low, float high) {
    return {draw(count, low, high), std::vector<float>(count * shape.state_count)};
  }

  std::mt19937 generator_{1};
};

}  // namespace packrun::fused_mlp
