// What a rank learns of its GPUs from NVML.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/protocol/messages.h"

namespace packrun {

/// The GPUs that a CUDA_VISIBLE_DEVICES asks for. As in CUDA, the list ends at an entry that is no
/// index or UUID, such as -1 or NoDevFiles.
std::vector<std::string> named_gpus(const std::string& visible_devices);

/// Enough for commands, and found in a fraction of a worker's start. Nothing if only CUDA can tell
/// how it numbers the GPUs: with MIG, or with cards of several models.
std::optional<HostDescription> describe_host_without_worker();

/// Notes how much of each GPU's memory is taken, and which admit only one process.
void add_gpu_states(HostDescription& host);

}  // namespace packrun
