// What the coordinator needs of a checkpoint. runner/worker/state/checkpoint_file.h has the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace packrun {

inline constexpr int64_t kCheckpointVersion = 1;

struct CheckpointProgress {
  std::string device_model;
  double fraction = 0;
  bool is_compiled = false;
};

/// Reads no tensor. An unreadable file is of no device: the worker that tries it says what is
/// wrong.
CheckpointProgress read_checkpoint_progress(const std::filesystem::path& path);

/// Where a checkpoint that could not be used stays, until its job has finished.
inline std::filesystem::path unused_checkpoint(std::filesystem::path path) {
  return path += ".unused";
}

}  // namespace packrun
