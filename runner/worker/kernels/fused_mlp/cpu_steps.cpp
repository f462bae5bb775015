#include <vector>

#include "runner/worker/kernels/fused_mlp/lone_team.h"
#include "runner/worker/kernels/fused_mlp/steps.h"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/vectorised.h"

namespace packrun::kernels {
namespace {

PACKRUN_VECTORISED void take_steps(const fused::Training& training, float* shared) {
  fused::Steps(training, fused::LoneTeam{}, shared).run();
}

}  // namespace

void CpuKernels::run(const fused::Training& training) const {
  std::vector<fused::Quad> shared(training.layout.shared_floats / 4);
  take_steps(training, shared.front().at);
}

}  // namespace packrun::kernels
