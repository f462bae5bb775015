#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/layers/layer.h"

namespace packrun::layers {
namespace {

/// A team of one member.
class UnitTeam {
 public:
  UnitTeam(int unit, int units) : unit_(unit), units_(units) {}

  int unit() const { return unit_; }
  static bool leads() { return true; }
  static float sum(float part) { return part; }

  template <typename Visit>
  void for_rows(const float* one, const float* other, int rows, const Visit& visit) const {
    for (int row = 0; row < rows; ++row) {
      visit(row, one[row * units_ + unit_], other[row * units_ + unit_]);
    }
  }

  template <bool LeftAlong, bool RightAlong, typename Take>
  void multiply(Operand<LeftAlong> left, Operand<RightAlong> right, int height, int depth,
                const Take& take) const {
    for (int line = 0; line < height; ++line) {
      double total = 0;
      for (int term = 0; term < depth; ++term) {
        total +=
            left.values[LeftAlong ? line * left.stride + term : term * left.stride + line] *
            right.values[RightAlong ? unit_ * right.stride + term : term * right.stride + unit_];
      }
      take(line, unit_, static_cast<float>(total));
    }
  }

 private:
  int unit_;
  int units_;
};

}  // namespace
}  // namespace packrun::layers

void packrun::kernels::CpuKernels::run(const layers::Pass& pass) const {
  for (int unit = 0; unit < pass.layer.units; ++unit) {
    layers::UnitTeam team(unit, pass.layer.units);
    pass.is_backward ? backward(pass.layer, team) : forward(pass.layer, team);
  }
}
