#pragma once

#include "plugins/models/exported/plan.h"

namespace packrun::exported {

/// The plan with packrun::conv_stage for each convolution that only goes through ReLU and 2x2 max
/// pooling, in either order. Nothing if it has none.
std::optional<Plan> with_conv_stages(const Plan& plan, const Program& program);

}  // namespace packrun::exported
