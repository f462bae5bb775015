#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace packrun {

/// Where each file of a run lies.
struct RunDirectory {
  std::filesystem::path root;
  int share = -1;  ///< the index of the one that this process works for, if the run is split

  std::filesystem::path results() const { return root / "results.h5"; }
  std::filesystem::path journal() const { return root / "journal"; }
  std::filesystem::path manifest() const { return root / "manifest.yaml"; }
  std::filesystem::path logs() const { return own_part(root / "logs"); }
  /// A folder for each share that is under way, with its journal and its lock.
  std::filesystem::path shares() const { return root / "shares"; }
  std::filesystem::path checkpoints() const { return root / "checkpoints"; }
  /// The user's Python modules, as the latest launch ran them.
  std::filesystem::path code() const { return own_part(root / "python-modules"); }
  /// Names the Slurm job that was submitted last, so that `status` can follow it before it starts.
  std::filesystem::path submission() const { return root / "slurm" / "submitted"; }

  /// Has `weights`, `states` and `predictions` of its own, for results that are not a job's present
  /// one.
  RunDirectory superseded() const { return {root / "superseded"}; }

  std::filesystem::path weights(const std::string& job_id) const {
    return root / "weights" / (job_id + ".safetensors");
  }

  /// The whole state that a job's training ended in, if another is to go on from there.
  std::filesystem::path state(const std::string& job_id) const {
    return root / "states" / (job_id + ".safetensors");
  }

  /// A command's own folder. With the three files below, it is all that a command leaves.
  std::filesystem::path job_folder(const std::string& job_id) const {
    return root / "jobs" / job_id;
  }
  std::filesystem::path job_metrics(const std::string& job_id) const {
    return job_folder(job_id + ".jsonl");
  }
  /// What its earlier attempts appended there.
  std::filesystem::path earlier_metrics(const std::string& job_id) const {
    return job_folder(job_id + ".earlier.jsonl");
  }
  std::filesystem::path job_log(const std::string& job_id) const {
    return root / "logs" / (job_id + ".log");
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

  /// Of a folder whose files are not named by jobs.
  std::filesystem::path own_part(const std::filesystem::path& folder) const {
    return share < 0 ? folder : folder / ("share" + std::to_string(share));
  }
};

}  // namespace packrun
