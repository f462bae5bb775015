#pragma once

#include "schedulers/cost/profile.h"

namespace packrun::test {

inline GpuSpec h100() {
  return {"H100", int64_t{80} << 30, 132, 2048, 32, 65536, 228 << 10};
}

}  // namespace packrun::test
