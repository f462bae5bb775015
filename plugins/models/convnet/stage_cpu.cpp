#include "plugins/models/convnet/stage.h"

namespace packrun::convnet {

std::optional<at::Tensor> fused_stage(const at::Tensor& /*x*/, const at::Tensor& /*weight*/,
                                      const at::Tensor& /*bias*/, int64_t /*padding*/) {
  return std::nullopt;
}

}  // namespace packrun::convnet
