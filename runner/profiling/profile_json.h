// The JSON form of profiles. A program can have only one for each type of JSON value.
#pragma once

#include <nlohmann/json.hpp>

#include "schedulers/cost/profile.h"

namespace packrun {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GpuSpec, model, memory_bytes, multiprocessors,
                                                max_threads, max_blocks, registers, shared_bytes,
                                                bytes_per_second, cache_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelRecord, seconds, blocks, threads,
                                                registers_per_thread, shared_bytes, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Profile, fits_lane, step_seconds, memory_bytes,
                                                kernels, host_seconds, data_seconds, setup_seconds,
                                                load_seconds, scoring_seconds, state_bytes,
                                                activation_bytes, timed_pair_gain, is_fused,
                                                streams)

}  // namespace packrun
