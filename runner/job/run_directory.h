#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace packrun {

/// Where each file of a run lies.
struct RunDirectory {
  std::filesystem::path root;

  std::filesystem::path results() const { return root / "results.h5"; }
  std::filesystem::path journal() const { return root / "journal"; }
  std::filesystem::path manifest() const { return root / "manifest.yaml"; }
  std::filesystem::path logs() const { return root / "logs"; }
  std::filesystem::path checkpoints() const { return root / "checkpoints"; }
  /// Names the Slurm job that was submitted last, so that `status` can follow it before it starts.
  std::filesystem::path submission() const { return root / "slurm" / "submitted"; }

  /// Has `weights` and `predictions` of its own, for results that are not a job's present one.
  RunDirectory superseded() const { return {root / "superseded"}; }

  std::filesystem::path weights(const std::string& job_id) const {
    return root / "weights" / (job_id + ".safetensors");
  }

  /// The whole state of a job that is part of the way.
  std::filesystem::path checkpoint(const std::string& job_id) const {
    return checkpoints() / (job_id + ".safetensors");
  }
  /// The ids of the jobs that have one.
  std::set<std::string> checkpointed_jobs() const;

  /// The record of a job's saved outputs, from which results.h5 copies them.
  std::filesystem::path predictions(const std::string& job_id) const {
    return root / "predictions" / (job_id + ".safetensors");
  }
};

}  // namespace packrun
