// Slurm's shards let jobs share a GPU, and fence nothing: each sees the whole card.
#pragma once

#include <optional>
#include <string>

namespace packrun::slurm {

/// The part of each of its `gpus` GPUs that this job has on this node. 1 without shards, or if
/// Slurm does not say how many make a card.
double share_of_each_gpu(size_t gpus);

/// From a node's resources, such as "gpu:a100:2(S:0),shard:a100:8(S:0)".
std::optional<double> shards_per_gpu(const std::string& gres);

}  // namespace packrun::slurm
