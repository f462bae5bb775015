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
        index_(index),
        block_(block),
        state_(layout.state + (training.layout.state_is_shared
                                   ? shared + training.layout.state
                                   : training.workspace + training.layout.state +
                                         int64_t{block} * training.layout.state_floats)) {}

  /// Padding is zero, and stays so because its gradients are zero.
  template <Kernel Kind, typename Team>
  PACKRUN_PORTABLE void load(const Team& team) const {
    for_each_quad<Kind>(team, [](Quad& own, const float* job, int count) {
      Quad numbers{};
      for (int i = 0; i < 4; ++i) {
        numbers.at[i] = i < count ? job[i] : 0;
      }
      own = numbers;
    });
  }

  /// Every block has the last layer's biases, and writes the same values for them.
  template <Kernel Kind, typename Team>
  PACKRUN_PORTABLE void store(const Team& team) const {
    for_each_quad<Kind>(team, [](Quad own, float* job, int count) {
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

  /// The same, with the gradients of earlier batches and the average. If the job clips, it holds
  /// the step's gradients, and update_held() does the rest.
  template <Kernel Kind, int Rows>
  PACKRUN_PORTABLE void update_by_recipe(const kernels::StepScalars& scalars,
                                         kernels::Accumulation::Role role, float* first,
                                         const Quad (&of_batch)[Rows]) const {
    float* run = start_of<Kind>(job_.recipe.moment_count) + (first - weights.floats);
    const bool accumulates = job_.rule.accumulation.is_used();
    Quad gradients[Rows];
    PACKRUN_UNROLLED
    for (int row = 0; row < Rows; ++row) {
      gradients[row] = Quad{};
      if (!role.begins_step) {  // or else they are zero, and far away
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
    if (is_full(Kind) && job_.layout.clips) {
      PACKRUN_UNROLLED
      for (int row = 0; row < Rows; ++row) {
        held(first + row * weights.stride) = gradients[row];
      }
      return;
    }
    update(scalars, job_.recipe.moment_count, first, gradients);
    if (job_.rule.average_share > 0) {
      average<Rows>(run, first);
    }
  }

  /// The gradients of a quad of parameters, while they wait to be clipped.
  PACKRUN_PORTABLE Quad& held(const float* parameters) const {
    return quad_at(run_of(parameters, job_.layout.state_count));
  }

  PACKRUN_PORTABLE void update_held(const kernels::StepScalars& scalars, float* first) const {
    const Quad gradients[1]{held(first)};
    update(scalars, job_.recipe.moment_count, first, gradients);
    if (job_.rule.average_share > 0) {
      average<1>(run_of(first, job_.layout.state_count - 1), first);
    }
  }

  /// After the weights lie vectors with a number for each unit: the biases, which are zeros if the
  /// layer has none, and then any norm's scales and shifts.
  PACKRUN_PORTABLE int first_trained_vector() const { return tensors.biases != nullptr ? 0 : 1; }
  PACKRUN_PORTABLE int vector_count() const {
    return job_.layout.norms[index_].kind != Norm::none ? 3 : 1;
  }
  PACKRUN_PORTABLE Recipe::Rates rates_of(int vector) const {
    return vector == 0 ? job_.recipe.bias_rates[index_]
                       : job_.options[index_].norm.parameters[vector - 1].rates;
  }

  /// Calls `visit(first, rates, is_copy)` for each quad of parameters that is trained. A copy is
  /// one that block 0 has too.
  template <typename Team, typename Visit>
  PACKRUN_PORTABLE void for_each_trained(const Team& team, const Visit& visit) const {
    const int weight_quads = layout.units * layout.depth_quads.value;
    const int skipped = first_trained_vector() * layout.unit_quads.value;
    const int count = weight_quads + vector_count() * layout.unit_quads.value - skipped;
    PACKRUN_ROLLED
    for (int quad = team.thread(); quad < count; quad += team.threads()) {
      const bool is_weight = quad < weight_quads;
      const int row = layout.depth_quads.into(is_weight ? quad : weight_quads);
      const int column = quad - row * layout.depth_quads.value + (is_weight ? 0 : skipped);
      visit(&weights.at(row, 4 * column),
            is_weight ? job_.recipe.weight_rates[index_] : rates_of(layout.unit_quads.into(column)),
            is_last && !is_weight && block_ > 0);
    }
  }

  /// Where the block's optimizer state starts, in shared memory or the workspace.
  PACKRUN_PORTABLE float* private_floats() const { return state_ - layout.state; }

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
  template <Kernel Kind>
  PACKRUN_PORTABLE float* start_of(int run) const {
    const Layout& all = job_.layout;
    if (Kind == Kernel::recipe && run >= all.near_count) {
      const int far_run = block_ * (all.state_count - all.near_count) + run - all.near_count;
      return job_.workspace + all.far_runs[index_] + far_run * layout.parameter_count;
    }
    return state_ + run * layout.parameter_count;
  }

  PACKRUN_PORTABLE float* run_of(const float* parameters, int run) const {
    return state_ + (parameters - weights.floats) + run * layout.parameter_count;
  }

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
  template <Kernel Kind, typename Team, typename Visit>
  PACKRUN_PORTABLE void for_each_quad(const Team& team, const Visit& visit) const {
    if constexpr (is_full(Kind)) {
      for_each_vector_quad(team, visit);
    }
    const int weight_quads = layout.units * layout.depth_quads.value;
    PACKRUN_ROLLED
    for (int quad = team.thread(); quad < weight_quads + (is_full(Kind) ? 0 : layout.units / 4);
         quad += team.threads()) {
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
        visit(quad_at(start_of<Kind>(moment) + own),
              (is_bias ? tensors.bias_state : tensors.weight_state) + moment * elements + place,
              left);
      }
    }
  }

  template <typename Team, typename Visit>
  PACKRUN_PORTABLE void for_each_vector_quad(const Team& team, const Visit& visit) const {
    PACKRUN_ROLLED
    for (int at = 4 * team.thread(); at < vector_count() * layout.units; at += 4 * team.threads()) {
      const int vector = at / layout.units;
      const int unit = first_unit + at % layout.units;
      const Parameter job = vector == 0 ? Parameter{tensors.biases, tensors.bias_state, {}}
                                        : job_.options[index_].norm.parameters[vector - 1];
      const int left = job.values != nullptr ? layout.outputs - unit : 0;
      visit(quad_at(biases + at), left > 0 ? job.values + unit : nullptr, left);
      PACKRUN_ROLLED
      for (int run = 0; run < job_.layout.state_count; ++run) {
        visit(quad_at(run_of(biases + at, run)),
              left > 0 ? job.state + run * layout.outputs + unit : nullptr, left);
      }
    }
  }

  const Training& job_;
  int index_;
  int block_;
  float* state_;
};

}  // namespace packrun::fused_mlp
// NOLINTEND(modernize-avoid-c-arrays)
