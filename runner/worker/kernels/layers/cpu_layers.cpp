#include <array>
#include <vector>

#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/layers/layer.h"

namespace packrun::layers {
namespace {

/// A team of one member.
class UnitTeam {
 public:
  UnitTeam(int unit, const Layer& layer)
      : unit_(unit), rows_(layer.rows), units_(layer.units), own_(static_cast<size_t>(rows_)) {}

  int unit() const { return unit_; }
  static bool leads() { return true; }
  static float sum(float part) { return part; }

  template <typename Visit, typename... Array>
  void for_rows(const Visit& visit, const Array*... arrays) {
    for (int row = 0; row < rows_; ++row) {
      const int place = row * units_ + unit_;
      const std::array<float, sizeof...(arrays)> read{arrays[place]...};
      visit(Cell{row, place, own_[static_cast<size_t>(row)], read.data()});
    }
  }

  template <bool RightAlong>
  void multiply(const float* left, Operand<RightAlong> right, int depth) {
    for_rows([&](const Cell& cell) {
      double total = 0;
      for (int term = 0; term < depth; ++term) {
        total += left[cell.row * depth + term] *
                 right.values[RightAlong ? unit_ * depth + term : term * units_ + unit_];
      }
      cell.own = static_cast<float>(total);
    });
  }

  void find_weight_gradient(const Layer& layer) {
    for (int input = 0; input < layer.inputs; ++input) {
      double total = 0;
      for_rows([&](const Cell& cell) {
        total += layer.x[cell.row * layer.inputs + input] * layer.gradient[cell.place];
      });
      layer.gradients.weight[unit_ * layer.inputs + input] = static_cast<float>(total);
    }
  }

 private:
  int unit_;
  int rows_;
  int units_;
  std::vector<float> own_;
};

}  // namespace
}  // namespace packrun::layers

void packrun::kernels::CpuKernels::run(const layers::Pass& pass) const {
  for (int unit = 0; unit < pass.layer.units; ++unit) {
    layers::UnitTeam team(unit, pass.layer);
    pass.is_backward ? backward(pass.layer, team) : forward(pass.layer, team);
  }
}
