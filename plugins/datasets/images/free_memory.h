#pragma once

#include <filesystem>

namespace packrun::datasets {

/// The share of memory that is free now, or holds only cached files: of the machine, or of a
/// control group around this process if that is less. Slurm and containers limit memory that way.
/// `root` holds proc/ and sys/.
double free_memory_share(const std::filesystem::path& root = "/");

}  // namespace packrun::datasets
