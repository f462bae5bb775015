#include <vector>

#include "runner/worker/kernels/fused_mlp/lone_team.h"
#include "runner/worker/kernels/fused_mlp/steps.h"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/vectorised.h"

namespace packrun::kernels {
namespace {

PACKRUN_VECTORISED void take_steps(const fused_mlp::Training& training, float* shared) {
  fused_mlp::Steps(training, fused_mlp::LoneTeam{}, shared).run();
}

PACKRUN_VECTORISED void take_steps_by_recipe(const fused_mlp::Training& training, float* shared) {
  fused_mlp::Steps<fused_mlp::LoneTeam, true>(training, {}, shared).run();
}

}  // namespace

void CpuKernels::run(const fused_mlp::Training& training) const {
  std::vector<fused_mlp::Quad> shared(training.layout.shared_floats / 4);
  training.layout.has_recipe ? take_steps_by_recipe(training, shared.front().at)
                             : take_steps(training, shared.front().at);
}

}  // namespace packrun::kernels
