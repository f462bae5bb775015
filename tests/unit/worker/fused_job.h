// A small job for the fused kernel, with random data, and the kernel's code run by threads.
#pragma once

#include <barrier>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "runner/worker/kernels/fused_mlp/lone_team.h"
#include "runner/worker/kernels/fused_mlp/steps.h"

namespace packrun::fused_mlp {

struct FusedJob {
  struct Layer {
    std::vector<float> weights;
    std::vector<float> biases;
    std::vector<float> weight_state;
    std::vector<float> bias_state;

    bool operator==(const Layer&) const = default;
  };

  FusedJob(std::vector<int64_t> widths, int64_t batch_size, int64_t samples,
           const kernels::UpdateRule& update, Activation between, Loss objective)
      : shape{std::move(widths), batch_size, update.run_count()},
        order{samples, batch_size, true, 7},
        rule(update),
        activation(between),
        loss(objective) {
    std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable
    const auto draw = [&](int64_t count, float low, float high) {
      std::vector<float> numbers(count);
      for (float& number : numbers) {
        number = std::uniform_real_distribution(low, high)(generator);
      }
      return numbers;
    };
    for (size_t index = 1; index < shape.widths.size(); ++index) {
      const int64_t outputs = shape.widths[index];
      const int64_t weights = outputs * shape.widths[index - 1];
      const float bound = 1 / std::sqrt(static_cast<float>(shape.widths[index - 1]));
      layers.push_back({draw(weights, -bound, bound), draw(outputs, -bound, bound),
                        std::vector<float>(weights * shape.state_count),
                        std::vector<float>(outputs * shape.state_count)});
    }
    inputs = draw(samples * shape.widths.front(), -2, 2);
    targets = draw(samples * shape.widths.back(), 0, 1);
    for (int64_t sample = 0; sample < samples; ++sample) {
      labels.push_back(static_cast<int64_t>(generator() % shape.widths.back()));
    }
  }

  /// `place` gives the address by which the kernel knows a vector.
  template <typename Place>
  Training training(const Layout& layout, int steps, const Place& place) {
    constexpr float kUnset = std::numeric_limits<float>::quiet_NaN();
    const auto width = static_cast<int>(shape.widths.front());
    const bool has_labels = loss == Loss::cross_entropy;
    const auto answers = static_cast<int>(has_labels ? 1 : shape.widths.back());
    const int64_t rows = (shape.batch_size + 3) / 4 * 4;
    workspace.assign(layout.workspace_floats, kUnset);
    gathered_inputs.assign(layout.chunk_steps * rows * width, kUnset);
    gathered_targets.assign(layout.chunk_steps * rows * answers, -1);

    Training training{.layout = layout, .rule = rule, .loss = loss};
    for (size_t index = 0; index < layers.size(); ++index) {
      Layer& layer = layers[index];
      training.layers[index] = {place(layer.weights), place(layer.biases),
                                place(layer.weight_state), place(layer.bias_state), activation};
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
    training.recipe = recipe;
    training.recipe.label_sums = shape.has_recipe ? place(label_sums) : nullptr;
    using kernels::Storage;
    training.gather.fields[Training::kInputField] = {
        place(inputs), place(gathered_inputs), Storage::floats, width, rows * width, true};
    training.gather.fields[Training::kTargetField] = {
        has_labels ? static_cast<void*>(place(labels)) : place(targets), place(gathered_targets),
        has_labels ? Storage::integers : Storage::floats, answers, rows * answers};
    return training;
  }

  /// Each block is one thread. Memory that the kernel must write before it reads holds NaN.
  void train(const Layout& layout, int steps) {
    const Training launch = training(layout, steps, [](auto& numbers) { return numbers.data(); });
    std::barrier barrier(layout.blocks);
    std::vector<std::jthread> blocks;
    blocks.reserve(layout.blocks);
    for (int block = 0; block < layout.blocks; ++block) {
      blocks.emplace_back([&, block] {
        std::vector<float> shared(layout.shared_floats, std::numeric_limits<float>::quiet_NaN());
        const ThreadTeam team{{}, block, &barrier};
        layout.has_recipe ? Steps<ThreadTeam, true>(launch, team, shared.data()).run()
                          : Steps(launch, team, shared.data()).run();
      });
    }
  }

  ChainShape shape;
  kernels::SampleOrder order;
  kernels::UpdateRule rule;
  Activation activation;
  Loss loss;
  Recipe recipe;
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
  struct ThreadTeam : LoneTeam {
    int number;
    std::barrier<>* barrier;

    int block() const { return number; }
    void meet() const { barrier->arrive_and_wait(); }
  };
};

}  // namespace packrun::fused_mlp
