#include <vector>

#include "runner/worker/kernels/fused_mlp/lone_team.h"
#include "runner/worker/kernels/fused_mlp/steps.h"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/vectorised.h"

namespace packrun::kernels {
namespace {

template <fused_mlp::Kernel Kind>
PACKRUN_VECTORISED void take_steps(const fused_mlp::Training& training, float* shared) {
  fused_mlp::Steps<fused_mlp::LoneTeam, Kind>(training, {}, shared).run();
}

}  // namespace

void CpuKernels::run(const fused_mlp::Training& training) const {
  // Twice the room, since GCC 12.2's vectorised loops load a row beyond a matrix's last, unused.
  std::vector<fused_mlp::Quad> shared(training.layout.shared_floats / 2);
  fused_mlp::with_kernel(training.layout.kernel, [&](auto kind) {
    take_steps<decltype(kind)::value>(training, shared.front().at);
  });
}

}  // namespace packrun::kernels
