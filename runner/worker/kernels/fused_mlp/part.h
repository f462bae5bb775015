// One block's part of one layer: where it lies, and how it is loaded, updated and stored.
#pragma once

#include "runner/worker/kernels/fused_mlp/tiles.h"
#include "runner/worker/kernels/fused_mlp/training.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): this is device code.
namespace packrun::fused_mlp {

class Part {
 public:
  PACKRUN_PORTABLE Part(const Training& training, int index, int block, float* shared)
      : layout(training.layout.layers[index]),
        tensors(training.layers[index]),
        is_last(index + 1 == training.layout.layer_count),
        first_unit(is_last ? 0 : block * layout.units),
        first_input(is_last ? block * layout.depth : 0),
        weights{shared + layout.parameters, stride_of(layout.depth)},
        biases(weights.floats + layout.units * weights.stride),
        values{shared + layout.values, stride_of(layout.units)},
        slopes{shared + layout.slopes, stride_of(layout.units)},
        job_(training),
        state_(layout.state + (training.layout.state_is_shared
                                   ? shared + training.layout.state
                                   : training.workspace + training.layout.state +
                                         int64_t{block} * training.layout.state_floats)) {}

  /// Padding is zero, and stays so because its gradients are zero.
  template <typename Team>
  PACKRUN_PORTABLE void load(const Team& team) const {
    for_each_quad(team, [](Quad& own, const float* job, int count) {
      Quad numbers{};
      for (int i = 0; i < 4; ++i) {
        numbers.at[i] = i < count ? job[i] : 0;
      }
      own = numbers;
    });
  }

  /// Every block has the last layer's biases, and writes the same values for them.
  template <typename Team>
  PACKRUN_PORTABLE void store(const Team& team) const {
    for_each_quad(team, [](Quad own, float* job, int count) {
      for (int i = 0; i < 4; ++i) {
        if (i < count) {
          job[i] = own.at[i];
        }
      }
    });
  }

  /// Steps a quad of parameters in each of `Rows` rows, from `first` among the weights or biases.
  template <int Rows>
  PACKRUN_PORTABLE void update(const kernels::StepScalars& scalars, int moment_count, float* first,
                               const Quad (&gradients)[Rows]) const {
    float* const state = state_ + (first - weights.floats);
    kernels::with_variant(moment_count, job_.rule.nesterov, [&](auto variant) {
      constexpr int kCount = decltype(variant)::kStateCount;
      // All the state is asked for before any is used, since it may be far away.
      Quad moments[Rows][3];
      const auto for_each_moment = [&](const auto& visit) {
        for (int row = 0; row < Rows; ++row) {
          for (int moment = 0; moment < kCount; ++moment) {
            visit(moments[row][moment],
                  quad_at(state + moment * layout.parameter_count + row * weights.stride));
          }
        }
      };
      for_each_moment([](Quad& own, Quad kept) { own = kept; });
      PACKRUN_UNROLLED
      for (int row = 0; row < Rows; ++row) {
        Quad parameters = quad_at(first + row * weights.stride);
        variant.update(scalars, parameters.at, gradients[row].at, moments[row][0].at,
                       moments[row][1].at, moments[row][2].at, 0, 4, 1);
        quad_at(first + row * weights.stride) = parameters;
      }
      for_each_moment([](Quad own, Quad& kept) { kept = own; });
    });
  }

  /// The same, with the gradients of earlier batches and the average.
  template <int Rows>
  PACKRUN_PORTABLE void update_by_recipe(const kernels::StepScalars& scalars,
                                         kernels::Accumulation::Role role, float* first,
                                         const Quad (&of_batch)[Rows]) const {
    float* run =
        state_ + (first - weights.floats) + job_.recipe.moment_count * layout.parameter_count;
    const bool accumulates = job_.rule.accumulation.is_used();
    Quad gradients[Rows];
    PACKRUN_UNROLLED
    for (int row = 0; row < Rows; ++row) {
      gradients[row] = Quad{};
      if (accumulates) {
        gradients[row] = quad_at(run + row * weights.stride);
      }
      gradients[row].add(role.share, of_batch[row]);
    }
    if (accumulates) {
      PACKRUN_UNROLLED
      for (int row = 0; row < Rows; ++row) {
        Quad kept = gradients[row];
        if (role.ends_step) {
          kept = Quad{};
        }
        quad_at(run + row * weights.stride) = kept;
      }
      run += layout.parameter_count;
    }
    if (!role.ends_step) {
      return;
    }
    update(scalars, job_.recipe.moment_count, first, gradients);
    if (job_.rule.average_share > 0) {
      average<Rows>(run, first);
    }
  }

  const LayerLayout& layout;
  const LayerTensors& tensors;
  const bool is_last;
  const int first_unit;
  const int first_input;
  const Matrix weights;
  float* const biases;
  const Matrix values;
  const Matrix slopes;

 private:
  template <int Rows>
  PACKRUN_PORTABLE void average(float* kept, float* first) const {
    Quad averages[Rows];
    PACKRUN_UNROLLED
    for (int row = 0; row < Rows; ++row) {
      averages[row] = quad_at(kept + row * weights.stride);
    }
    PACKRUN_UNROLLED
    for (int row = 0; row < Rows; ++row) {
      const Quad parameters = quad_at(first + row * weights.stride);
      for (int i = 0; i < 4; ++i) {
        averages[row].at[i] =
            kernels::moved_average(averages[row].at[i], job_.rule.average_share, parameters.at[i]);
      }
      quad_at(kept + row * weights.stride) = averages[row];
    }
  }

  /// Pairs each quad of parameters or of their state with the job's numbers, and their count.
  template <typename Team, typename Visit>
  PACKRUN_PORTABLE void for_each_quad(const Team& team, const Visit& visit) const {
    const int weight_quads = layout.units * layout.depth_quads.value;
    PACKRUN_ROLLED
    for (int quad = team.thread(); quad < weight_quads + layout.units / 4; quad += team.threads()) {
      const bool is_bias = quad >= weight_quads;
      const int row = layout.depth_quads.into(is_bias ? weight_quads : quad);
      const int column = 4 * (quad - row * layout.depth_quads.value);
      const int left = is_bias                             ? layout.outputs - first_unit - column
                       : first_unit + row < layout.outputs ? layout.inputs - first_input - column
                                                           : 0;
      const int place = left <= 0 ? 0
                        : is_bias ? first_unit + column
                                  : (first_unit + row) * layout.inputs + first_input + column;
      const int own = row * weights.stride + column;
      visit(quad_at(weights.floats + own), (is_bias ? tensors.biases : tensors.weights) + place,
            left);
      const int elements = layout.outputs * (is_bias ? 1 : layout.inputs);
      PACKRUN_ROLLED
      for (int moment = 0; moment < job_.layout.state_count; ++moment) {
        visit(quad_at(state_ + moment * layout.parameter_count + own),
              (is_bias ? tensors.bias_state : tensors.weight_state) + moment * elements + place,
              left);
      }
    }
  }

  const Training& job_;
  float* state_;
};

}  // namespace packrun::fused_mlp
// NOLINTEND(modernize-avoid-c-arrays)
