// What each block of a team does in a launch. The weights stay in shared memory from the first step
// to the last, and blocks exchange only activations, through the workspace.
//
// A Team has block(), thread() and threads(); sync() for its block and meet() for all blocks;
// fetch(), which copies a quad by the next fetched(); and kRowThreads, which gather or score one
// row, and if they are several exchange values by of_neighbour().
// Nothing is kept in registers across a sync, so a test can be a block with one thread.
#pragma once

#include "runner/worker/kernels/fused_mlp/chunk.h"
#include "runner/worker/kernels/fused_mlp/normalization.h"
#include "runner/worker/kernels/fused_mlp/part.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): this is device code.
namespace packrun::fused_mlp {

/// `Kind` is that of the layout.
template <typename Team, Kernel Kind>
class Steps {
 public:
  PACKRUN_PORTABLE Steps(const Training& training, Team team, float* shared)
      : job_(training), layout_(training.layout), team_(team), shared_(shared) {}

  PACKRUN_PORTABLE void run() const {
    PACKRUN_ROLLED
    for (int index = 0; index <= last(); ++index) {
      part(index).template load<Kind>(team_);
    }
    if (team_.thread() == 0) {
      sums()[0] = job_.sums[0];
      sums()[1] = job_.sums[1];
    }
    const int steps = job_.gather.batches;
    PACKRUN_ROLLED
    for (int first = 0; first < steps; first += layout_.chunk_steps) {
      const int count = least(layout_.chunk_steps, steps - first);
      team_.meet();  // Nobody needs the last chunk any more.
      prepare_chunk<kHasRecipe>(job_, team_, shared_, first, count);
      if (may_drop(Kind) && layout_.has_dropout) {
        for (int step = team_.thread(); step < count; step += team_.threads()) {
          dropout_keys()[step] =
              Dropout::key_of(job_.gather.order.seed, *job_.position + first + step);
        }
      }
      team_.meet();
      if (kHasRecipe && job_.recipe.label_sums != nullptr) {
        weigh_chunk(job_, team_, shared_, count);
      }
      PACKRUN_ROLLED
      for (int step = 0; step < count; ++step) {
        take_step(step);
      }
    }
    PACKRUN_ROLLED
    for (int index = 0; index <= last(); ++index) {
      part(index).template store<Kind>(team_);
    }
    if (team_.block() == 0 && team_.thread() == 0) {
      job_.sums[0] = sums()[0];
      job_.sums[1] = sums()[1];
      *job_.position += steps;
      if constexpr (kIsFull) {
        for (int index = 0; index < last(); ++index) {
          if (int64_t* const count = job_.options[index].norm.batch_count) {
            *count += steps;
          }
        }
      }
    }
  }

 private:
  static constexpr int kWarpThreads = 32;
  static constexpr bool kHasRecipe = has_recipe(Kind);
  static constexpr bool kIsFull = is_full(Kind);

  PACKRUN_PORTABLE int last() const { return layout_.layer_count - 1; }
  PACKRUN_PORTABLE int rows() const { return job_.gather.rows; }
  PACKRUN_PORTABLE Part part(int index) const { return {job_, index, team_.block(), shared_}; }
  PACKRUN_PORTABLE Matrix tile(int index) const {
    return {shared_ + layout_.tile, stride_of(layout_.layers[index].tile_width)};
  }
  PACKRUN_PORTABLE Forward forward_of(const Part& layer) const {
    return {layer.layout, layout_.padded_rows / 4, shared_ + layout_.partials};
  }
  PACKRUN_PORTABLE double* sums() const {
    return reinterpret_cast<double*>(shared_ + layout_.sums);
  }
  PACKRUN_PORTABLE RowScore* row_scores() const {
    return reinterpret_cast<RowScore*>(shared_ + layout_.row_scores);
  }
  PACKRUN_PORTABLE kernels::StepScalars* scalars() const {
    return reinterpret_cast<kernels::StepScalars*>(shared_ + layout_.scalars);
  }
  PACKRUN_PORTABLE uint64_t* dropout_keys() const {
    return reinterpret_cast<uint64_t*>(shared_ + layout_.dropout_keys);
  }
  PACKRUN_PORTABLE bool has_norm(int index) const {
    return layout_.norms[index].kind != Norm::none;
  }
  PACKRUN_PORTABLE Normalization norm_of(const Part& layer, int index) const {
    return {job_, layer, index, team_.block(), shared_};
  }

  PACKRUN_PORTABLE void take_step(int step) const {
    PACKRUN_ROLLED
    for (int index = 0; index < last(); ++index) {
      forward_hidden(index, step);
    }
    forward_last(step);
    score(step);
    PACKRUN_ROLLED
    for (int index = last(); index >= 0; --index) {
      backward(index, step);
    }
    if constexpr (kIsFull) {
      if (layout_.clips && facts_in(layout_, shared_)[step].role.ends_step) {
        update_clipped(step);
      }
    }
  }

  /// Brings a hidden layer's inputs into the tile, from the column `first`.
  PACKRUN_PORTABLE void fetch_inputs(int index, int step, int first) const {
    const kernels::FieldGather& field = job_.gather.fields[Training::kInputField];
    const LayerLayout& before = layout_.layers[index > 0 ? index - 1 : 0];
    const Matrix inputs =
        index > 0 ? Matrix{job_.workspace + before.whole_values, layout_.blocks * before.units}
                  : Matrix{static_cast<float*>(field.destination) + step * field.batch_stride,
                           field.elements};
    const Divisor quads = layout_.layers[index].tile_quads;
    PACKRUN_ROLLED
    for (int item = team_.thread(); item < rows() * quads.value; item += team_.threads()) {
      const int row = quads.into(item);
      const int column = first + 4 * (item - row * quads.value);
      Quad& fetched = tile(index).quad(row, column - first);
      if (inputs.stride % 4 == 0 && column < inputs.stride) {
        team_.fetch(fetched, inputs.quad(row, column));
        continue;
      }
      for (int i = 0; i < 4; ++i) {
        fetched.at[i] = column + i < inputs.stride ? inputs.at(row, column + i) : 0;
      }
    }
    team_.fetched();
  }

  PACKRUN_PORTABLE void forward_hidden(int index, int step) const {
    const Part layer = part(index);
    const Forward forward = forward_of(layer);
    PACKRUN_ROLLED
    for (int first = 0; first < layer.layout.depth; first += layer.layout.tile_width) {
      const int width = least(layer.layout.tile_width, layer.layout.depth - first);
      fetch_inputs(index, step, first);
      forward.multiply<Kind>(team_, tile(index),
                             {&layer.weights.at(0, first), layer.weights.stride}, width,
                             first == 0);
      team_.sync();
    }
    if constexpr (kIsFull) {
      if (has_norm(index)) {
        measure_sums(layer, index);
      }
    }
    const bool is_for_all = index + 1 < last();
    const Matrix outputs =
        is_for_all ? Matrix{job_.workspace + layer.layout.whole_values + layer.first_unit,
                            layout_.blocks * layer.layout.units}
                   : layer.values;
    PACKRUN_ROLLED
    for (int quad = team_.thread(); quad < forward.quads(); quad += team_.threads()) {
      const auto [row, units] = forward.place_of(quad);
      Quad values;
      if (kIsFull && has_norm(index)) {
        for (int i = 0; i < 4; ++i) {
          values.at[i] = row < rows() ? norm_of(layer, index).apply(row, units[i]) : 0;
        }
      } else {
        values = forward.total(quad);
        for (int i = 0; i < 4; ++i) {
          values.at[i] = row < rows() ? values.at[i] + layer.biases[units[i]] : 0;
        }
      }
      Quad slopes = activate(layer.tensors.activation, values);
      if (may_drop(Kind) && layout_.has_dropout) {
        const uint64_t key = dropout_keys()[step];
        for (int i = 0; i < 4; ++i) {
          const float factor =
              job_.options[index].dropout.factor(key, index, row, layer.first_unit + units[i]);
          values.at[i] *= factor;
          slopes.at[i] *= factor;
        }
      }
      for (int i = 0; i < 4; ++i) {
        const bool is_real = layer.first_unit + units[i] < layer.layout.outputs;
        layer.slopes.at(row, units[i]) = is_real ? slopes.at[i] : 0;
        outputs.at(row, units[i]) = is_real ? values.at[i] : 0;
      }
    }
    is_for_all ? team_.meet() : team_.sync();
  }

  /// Hands a layer's sums to its norm.
  PACKRUN_PORTABLE void measure_sums(const Part& layer, int index) const {
    const Forward forward = forward_of(layer);
    const Normalization norm = norm_of(layer, index);
    PACKRUN_ROLLED
    for (int quad = team_.thread(); quad < forward.quads(); quad += team_.threads()) {
      const auto [row, units] = forward.place_of(quad);
      const Quad sums = forward.total(quad);
      for (int i = 0; i < 4; ++i) {
        norm.values.at(row, units[i]) = sums.at[i] + layer.biases[units[i]];
      }
    }
    team_.sync();
    norm.measure(team_);
  }

  /// Leaves the whole output in the last layer's slopes, in every block.
  PACKRUN_PORTABLE void forward_last(int step) const {
    const Part layer = part(last());
    const Forward forward = forward_of(layer);
    forward.multiply<Kind>(team_, part(last() - 1).values, layer.weights, layer.layout.depth, true);
    team_.sync();
    // A quick block writes the next step's share while a slow one still reads this one's.
    const int size = 4 * forward.quads();
    const Matrix shares{job_.workspace + layer.layout.shares + step % 2 * layout_.blocks * size,
                        size};
    PACKRUN_ROLLED
    for (int quad = team_.thread(); quad < forward.quads(); quad += team_.threads()) {
      shares.quad(team_.block(), 4 * quad) = forward.total(quad);
    }
    team_.meet();
    PACKRUN_ROLLED
    for (int quad = team_.thread(); quad < forward.quads(); quad += team_.threads()) {
      Quad outputs = sum_over_blocks(&shares.at(0, 4 * quad), size);
      const auto [row, units] = forward.place_of(quad);
      for (int i = 0; i < 4; ++i) {
        outputs.at[i] += layer.biases[units[i]];
      }
      for (int i = 0; i < 4; ++i) {
        layer.slopes.at(row, units[i]) = outputs.at[i];
      }
    }
    team_.sync();
  }

  PACKRUN_PORTABLE Quad sum_over_blocks(float* first, int stride) const {
    constexpr int kAtOnce = 8;  // loads that are in flight together
    Quad sum{};
    PACKRUN_ROLLED
    for (int block = 0; block < layout_.blocks; block += kAtOnce) {
      Quad shares[kAtOnce];
      PACKRUN_UNROLLED
      for (int i = 0; i < kAtOnce; ++i) {
        shares[i] = block + i < layout_.blocks ? quad_at(first + (block + i) * stride) : Quad{};
      }
      for (const Quad& share : shares) {
        sum.add(share);
      }
    }
    return sum;
  }

  PACKRUN_PORTABLE RowScore score_labels(float* logits, int classes, int step, int row) const {
    const int64_t* const labels = labels_of(job_, step);
    if constexpr (kHasRecipe) {
      const BatchFacts& facts = facts_in(layout_, shared_)[step];
      return score_classes(team_, logits, classes, job_.recipe.labels,
                           {labels[row], labels[rows() - 1 - row], facts.own_share,
                            facts.label_weight > 0 ? facts.label_weight : 1});
    } else {
      return score_classes(team_, logits, classes, {},
                           {labels[row], -1, 1, static_cast<float>(rows())});
    }
  }

  /// Turns the output into its gradient.
  PACKRUN_PORTABLE void score(int step) const {
    const Part layer = part(last());
    const kernels::FieldGather& field = job_.gather.fields[Training::kTargetField];
    const int count = layer.layout.outputs;
    if (job_.loss == Loss::cross_entropy) {
      constexpr int kWidth = Team::kRowThreads;
      PACKRUN_ROLLED
      for (int row = team_.thread() / kWidth; row < rows(); row += team_.threads() / kWidth) {
        const RowScore own = score_labels(&layer.slopes.at(row, 0), count, step, row);
        if (team_.thread() % kWidth == 0) {
          row_scores()[row] = own;
        }
      }
    } else {
      PACKRUN_ROLLED
      for (int row = team_.thread(); row < rows(); row += team_.threads()) {
        const auto against = [&](const auto* targets) {
          return score_values(job_.loss, &layer.slopes.at(row, 0), count,
                              targets + step * field.batch_stride + int64_t{row} * field.elements,
                              rows());
        };
        row_scores()[row] = field.storage == kernels::Storage::integers
                                ? against(static_cast<const int64_t*>(field.destination))
                                : against(static_cast<const float*>(field.destination));
      }
    }
    team_.sync();
    if (team_.block() == 0 && team_.thread() == team_.threads() - 1) {
      double loss = 0;
      double right = 0;
      for (int row = 0; row < rows(); ++row) {
        loss += row_scores()[row].loss;
        right += row_scores()[row].right;
      }
      sums()[0] += loss;
      sums()[1] += right;
    }
  }

  /// Passes a layer's gradients on to the one before, and updates it.
  PACKRUN_PORTABLE void backward(int index, int step) const {
    const Part layer = part(index);
    if constexpr (kIsFull) {
      if (has_norm(index)) {
        norm_of(layer, index).backward(team_);
      }
    }
    const int depth = layer.layout.depth;
    const Part before = part(index > 0 ? index - 1 : 0);
    const auto pass_on = [&](int row, int unit, const Quad& gradients) {
      Quad slopes = before.slopes.quad(row, unit);
      for (int i = 0; i < 4; ++i) {
        slopes.at[i] *= gradients.at[i];
      }
      before.slopes.quad(row, unit) = slopes;
    };
    const int size = layout_.padded_rows * depth;
    const Matrix shares{job_.workspace + layer.layout.shares, depth};
    if (index > 0) {
      input_gradients<Kind>(
          team_, layer.slopes, layer.weights, layer.layout, layout_.padded_rows / 4,
          [&](int row, int column, const Quad& gradients) {
            if (layer.is_last) {
              pass_on(row, column, gradients);
            } else {
              shares.quad(team_.block() * layout_.padded_rows + row, column) = gradients;
            }
          });
      team_.sync();
    }
    update(layer, index, step);
    if (index == 0 || layer.is_last) {
      return;
    }
    team_.meet();
    const Divisor quads = before.layout.unit_quads;
    PACKRUN_ROLLED
    for (int item = team_.thread(); item < rows() * quads.value; item += team_.threads()) {
      const int row = quads.into(item);
      const int unit = 4 * (item - row * quads.value);
      if (before.first_unit + unit < depth) {
        pass_on(row, unit, sum_over_blocks(&shares.at(row, before.first_unit + unit), size));
      }
    }
    team_.sync();
  }

  /// A recipe's scalars are those of a rate of 1 and no decay.
  PACKRUN_PORTABLE void apply_rates(kernels::StepScalars& own, const BatchFacts& facts,
                                    const Recipe::Rates& rates) const {
    own.step_size *= rates.learning_rate;
    if (job_.rule.method == kernels::UpdateRule::Method::adamw) {
      own.weight_scale -= facts.rate_factor * rates.learning_rate * rates.weight_decay;
    } else {
      own.coupled_decay = rates.weight_decay;
    }
  }

  /// Returns what updates a few quads of a tensor that has those rates.
  PACKRUN_PORTABLE auto updater(const Part& layer, int step, const Recipe::Rates& rates) const {
    kernels::StepScalars own = scalars()[step];
    if constexpr (kHasRecipe) {
      const BatchFacts& facts = facts_in(layout_, shared_)[step];
      apply_rates(own, facts, rates);
      return [&layer, own, role = facts.role](float* first, const auto& gradients) {
        layer.update_by_recipe<Kind>(own, role, first, gradients);
      };
    } else {
      return [&layer, own, moments = layout_.state_count](float* first, const auto& gradients) {
        layer.update(own, moments, first, gradients);
      };
    }
  }

  PACKRUN_PORTABLE void update(const Part& layer, int index, int step) const {
    const int units = layer.layout.units;
    const int depth = layer.layout.depth;
    // The first threads have the most tiles, so the biases go to one of the last two warps.
    const int turn = (team_.threads() - 1 - team_.thread()) ^ (layer.is_last ? kWarpThreads : 0);
    if constexpr (kIsFull) {
      update_vectors(layer, index, step, turn % team_.threads());
    } else {
      PACKRUN_ROLLED
      for (int unit = 4 * (turn % team_.threads()); unit < units; unit += 4 * team_.threads()) {
        Quad gradients[1]{};
        for (int row = 0; row < rows(); ++row) {
          gradients[0].add(layer.slopes.quad(row, unit));
        }
        updater(layer, step, job_.recipe.bias_rates[index])(layer.biases + unit, gradients);
      }
    }
    const auto update_weights = updater(layer, step, job_.recipe.weight_rates[index]);
    const int tile_width = layer.layout.tile_width;
    const bool has_inputs = index + 1 >= last() && depth <= tile_width;
    const Matrix inputs = layer.is_last ? part(index - 1).values : tile(index);
    PACKRUN_ROLLED
    for (int first = 0; first < depth; first += tile_width) {
      if (!has_inputs) {
        fetch_inputs(index, step, first);
      }
      weight_gradients<Kind>(team_, layer.slopes, inputs, layer.layout, rows(), depth - first,
                             [&](int unit, int column, const Quad(&gradients)[4]) {
                               update_weights(&layer.weights.at(unit, first + column), gradients);
                             });
      if (!layer.is_last) {  // The last layer's update can overlap the next one.
        team_.sync();
      }
    }
  }

  /// The biases, if the layer has any, and its norm's scales and shifts.
  PACKRUN_PORTABLE void update_vectors(const Part& layer, int index, int step, int turn) const {
    const int units = layer.layout.units;
    PACKRUN_ROLLED
    for (int at = layer.first_trained_vector() * units + 4 * turn;
         at < layer.vector_count() * units; at += 4 * team_.threads()) {
      const int vector = layer.layout.unit_quads.into(at / 4);
      Quad gradients[1]{};
      if (vector > 0) {
        gradients[0] = quad_at(norm_of(layer, index).parameter_gradients() + at - units);
      } else {
        for (int row = 0; row < rows(); ++row) {
          gradients[0].add(layer.slopes.quad(row, at));
        }
      }
      updater(layer, step, layer.rates_of(vector))(layer.biases + at, gradients);
    }
  }

  /// Of all the gradients that the blocks hold.
  PACKRUN_PORTABLE float gradient_norm() const {
    float* const squares = shared_ + layout_.partials;
    const auto total = [](const float* numbers, int first, int end, int stride) {
      float sum = 0;
      for (int i = first; i < end; i += stride) {
        sum += numbers[i];
      }
      return sum;
    };
    float own = 0;
    PACKRUN_ROLLED
    for (int index = 0; index <= last(); ++index) {
      const Part layer = part(index);
      layer.for_each_trained(team_, [&](float* first, Recipe::Rates /*rates*/, bool is_copy) {
        const Quad gradients = layer.held(first);
        for (const float gradient : gradients.at) {
          own += is_copy ? 0 : gradient * gradient;
        }
      });
    }
    squares[team_.thread()] = own;
    team_.sync();
    const int adders = least(kWarpThreads, team_.threads());
    if (team_.thread() < adders) {
      squares[team_.thread()] = total(squares, team_.thread(), team_.threads(), adders);
    }
    team_.sync();
    if (team_.thread() == 0) {
      job_.workspace[layout_.squares + team_.block()] = total(squares, 0, adders, 1);
    }
    team_.meet();
    return std::sqrt(total(job_.workspace + layout_.squares, 0, layout_.blocks, 1));
  }

  PACKRUN_PORTABLE void update_clipped(int step) const {
    const float factor = kernels::clipping_factor(job_.rule, gradient_norm());
    PACKRUN_ROLLED
    for (int index = 0; index <= last(); ++index) {
      const Part layer = part(index);
      layer.for_each_trained(team_, [&](float* first, Recipe::Rates rates, bool /*is_copy*/) {
        kernels::StepScalars own = scalars()[step];
        apply_rates(own, facts_in(layout_, shared_)[step], rates);
        own.gradient_scale *= factor;
        layer.update_held(own, first);
      });
    }
    team_.sync();
  }

  const Training& job_;
  const Layout& layout_;
  Team team_;
  float* shared_;
};

}  // namespace packrun::fused_mlp
// NOLINTEND(modernize-avoid-c-arrays)
