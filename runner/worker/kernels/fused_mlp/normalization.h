// One block's part of a batch norm or a layer norm, which lies between a hidden layer's sums and
// its activation.
//
// Each "line" is normalized by itself. For batch norm it is a unit's column, which a block has
// whole. For layer norm it is a row, of which each block has a piece, so the blocks must meet.
#pragma once

#include "runner/worker/kernels/fused_mlp/part.h"

namespace packrun::fused_mlp {

class Normalization {
 public:
  PACKRUN_PORTABLE Normalization(const Training& training, const Part& part, int index, int block,
                                 float* shared)
      : values{part.private_floats() + training.layout.norms[index].values, part.slopes.stride},
        job_(training),
        part_(part),
        layout_(training.layout.norms[index]),
        tensors_(training.options[index].norm),
        block_(block),
        rows_(training.gather.rows),
        units_(part.layout.units),
        scales_(part.biases + units_),
        lines_(reinterpret_cast<Line*>(shared + layout_.lines)),
        gradients_(shared + layout_.gradients),
        columns_(reinterpret_cast<Pair*>(shared + training.layout.partials)) {}

  /// Finds the statistics of the sums in `values`, which all of the block's threads have written.
  template <typename Team>
  PACKRUN_PORTABLE void measure(const Team& team) const {
    const int pieces = by_rows() ? job_.layout.blocks : job_.layout.column_pieces;
    Pair* const moments = by_rows() ? exchange(0) : columns_;
    PACKRUN_ROLLED
    for (int item = team.thread(); item < (by_rows() ? rows_ : pieces * units_);
         item += team.threads()) {
      const int piece = by_rows() ? block_ : item / units_;
      const int line = by_rows() ? item : item - piece * units_;
      moments[piece * line_count() + line] =
          by_rows() ? moments_of(&values.at(line, 0), 1, length_of(piece))
                    : moments_of(&values.at(piece, line), pieces * values.stride, length_of(piece));
    }
    by_rows() ? team.meet() : team.sync();
    PACKRUN_ROLLED
    for (int line = team.thread(); line < line_count(); line += team.threads()) {
      float total = 0;
      for (int piece = 0; piece < pieces; ++piece) {
        total += static_cast<float>(length_of(piece)) * moments[piece * line_count() + line].first;
      }
      const float mean = total / length();
      float squares = 0;
      for (int piece = 0; piece < pieces; ++piece) {
        const Pair own = moments[piece * line_count() + line];
        const float shift = own.first - mean;
        squares += own.second + static_cast<float>(length_of(piece)) * shift * shift;
      }
      lines_[line] = {mean, 1 / std::sqrt(squares / length() + tensors_.epsilon), 0, 0};
      if (tensors_.running_means != nullptr && line < real_units(block_)) {
        follow(tensors_.running_means[part_.first_unit + line], mean);
        follow(tensors_.running_variances[part_.first_unit + line], squares / (length() - 1));
      }
    }
    team.sync();
  }

  /// Normalizes one of `values` in place, and returns it scaled and shifted.
  PACKRUN_PORTABLE float apply(int row, int unit) const {
    const Line& line = lines_[by_rows() ? row : unit];
    const float normalized = (values.at(row, unit) - line.mean) * line.inverse_deviation;
    values.at(row, unit) = normalized;
    return normalized * scales_[unit] + scales_[units_ + unit];
  }

  /// Turns the layer's slopes from the gradients of the norm's outputs into those of its inputs.
  template <typename Team>
  PACKRUN_PORTABLE void backward(const Team& team) const {
    sum_pieces(team);
    by_rows() ? team.meet() : team.sync();
    sum_lines(team);
    team.sync();
    PACKRUN_ROLLED
    for (int item = team.thread(); item < rows_ * units_ / 4; item += team.threads()) {
      const int row = part_.layout.unit_quads.into(item);
      const int first = 4 * item - row * units_;
      const Quad normalized = values.quad(row, first);
      Quad slopes = part_.slopes.quad(row, first);
      for (int i = 0; i < 4; ++i) {
        const Line& line = lines_[by_rows() ? row : first + i];
        const float centred = slopes.at[i] * scales_[first + i] - line.mean_gradient -
                              normalized.at[i] * line.mean_product;
        slopes.at[i] = first + i < real_units(block_) ? centred * line.inverse_deviation : 0;
      }
      part_.slopes.quad(row, first) = slopes;
    }
    team.sync();
  }

  /// After backward(): those of the scales, then those of the shifts.
  PACKRUN_PORTABLE float* parameter_gradients() const { return gradients_; }

  const Matrix values;

 private:
  struct Pair {
    float first;
    float second;
  };

  struct Line {
    float mean;
    float inverse_deviation;
    float mean_gradient;  ///< of the normalized values
    float mean_product;   ///< of those and their gradients
  };
  static_assert(sizeof(Line) == kLineFloats * sizeof(float));

  /// The mean, and the sum of squares about it. One pass would cancel where the mean is large.
  PACKRUN_PORTABLE static Pair moments_of(const float* first, int stride, int count) {
    float total = 0;
    for (int i = 0; i < count; ++i) {
      total += first[i * stride];
    }
    Pair moments{count > 0 ? total / static_cast<float>(count) : 0, 0};
    for (int i = 0; i < count; ++i) {
      const float deviation = first[i * stride] - moments.first;
      moments.second += deviation * deviation;
    }
    return moments;
  }

  PACKRUN_PORTABLE bool by_rows() const { return layout_.kind == Norm::layer; }
  PACKRUN_PORTABLE int line_count() const { return by_rows() ? rows_ : units_; }
  PACKRUN_PORTABLE float length() const {
    return static_cast<float>(by_rows() ? part_.layout.outputs : rows_);
  }
  PACKRUN_PORTABLE int real_units(int block) const {
    const int left = part_.layout.outputs - block * units_;
    return left < 0 ? 0 : least(left, units_);
  }
  /// The pieces of a column take its rows by turns.
  PACKRUN_PORTABLE int length_of(int piece) const {
    const int pieces = job_.layout.column_pieces;
    return by_rows() ? real_units(piece) : (rows_ - piece + pieces - 1) / pieces;
  }
  /// Each pass has its own, so that the blocks have met again before either is overwritten.
  PACKRUN_PORTABLE Pair* exchange(int pass) const {
    return reinterpret_cast<Pair*>(job_.workspace + layout_.exchange) +
           pass * job_.layout.blocks * job_.layout.padded_rows;
  }

  PACKRUN_PORTABLE void follow(float& running, float value) const {
    running = (1 - tensors_.momentum) * running + tensors_.momentum * value;
  }

  /// Of the gradients, and of their products with the normalized values.
  template <typename Team>
  PACKRUN_PORTABLE void sum_pieces(const Team& team) const {
    const int pieces = job_.layout.column_pieces;
    PACKRUN_ROLLED
    for (int item = team.thread(); item < pieces * units_; item += team.threads()) {
      const int unit = item % units_;
      Pair sums{0, 0};
      for (int row = item / units_; row < rows_; row += pieces) {
        sums.first += part_.slopes.at(row, unit);
        sums.second += part_.slopes.at(row, unit) * values.at(row, unit);
      }
      columns_[item] = sums;
    }
    PACKRUN_ROLLED
    for (int row = team.threads() - 1 - team.thread(); by_rows() && row < rows_;
         row += team.threads()) {
      Pair sums{0, 0};
      for (int unit = 0; unit < real_units(block_); ++unit) {
        const float gradient = part_.slopes.at(row, unit) * scales_[unit];
        sums.first += gradient;
        sums.second += gradient * values.at(row, unit);
      }
      exchange(1)[block_ * rows_ + row] = sums;
    }
  }

  template <typename Team>
  PACKRUN_PORTABLE void sum_lines(const Team& team) const {
    const auto total = [](const Pair* first, int stride, int count) {
      Pair sums{0, 0};
      for (int i = 0; i < count; ++i) {
        sums.first += first[i * stride].first;
        sums.second += first[i * stride].second;
      }
      return sums;
    };
    const auto keep = [&](Line& line, Pair sums, float scale) {
      line.mean_gradient = scale * sums.first / length();
      line.mean_product = scale * sums.second / length();
    };
    PACKRUN_ROLLED
    for (int unit = team.thread(); unit < units_; unit += team.threads()) {
      const Pair sums = total(columns_ + unit, units_, job_.layout.column_pieces);
      gradients_[unit] = sums.second;
      gradients_[units_ + unit] = sums.first;
      if (!by_rows()) {
        keep(lines_[unit], sums, scales_[unit]);
      }
    }
    PACKRUN_ROLLED
    for (int row = team.threads() - 1 - team.thread(); by_rows() && row < rows_;
         row += team.threads()) {
      keep(lines_[row], total(exchange(1) + row, rows_, job_.layout.blocks), 1);
    }
  }

  const Training& job_;
  const Part& part_;
  const NormLayout& layout_;
  const NormTensors& tensors_;
  int block_;
  int rows_;
  int units_;
  const float* scales_;  ///< which the shifts follow
  Line* lines_;
  float* gradients_;
  Pair* columns_;  ///< for each piece of each column
};

}  // namespace packrun::fused_mlp
