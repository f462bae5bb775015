// The file that holds a job's whole state: safetensors, in which `version`, `checksum` and
// `bookmark` (CBOR) stand beside the job's own tensors.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "formats/arrays/array.h"
#include "runner/job/checkpoint_progress.h"
#include "runner/job/job.h"
#include "runner/worker/plan/timeline.h"

namespace packrun::worker {

/// What a job's state came to, a few batches after its checkpoint.
struct ReplayCheck {
  int64_t batches = 0;  ///< of training and scoring, since the job's start; 0 if there is none
  uint64_t checksum = 0;
  double loss = 0;  ///< of those few batches
  std::string processor;
};

/// The part of a job's state that is not in tensors.
struct CheckpointHeader {
  std::string job_id;
  std::string device_model;
  std::string gpu_kernels;  ///< their versions; empty on the CPU, and from 0.1.0
  std::string plan;         ///< batches(), and then ";" and method() if that is not empty
  double seconds = 0;
  Timeline::Position position;  ///< which is also that of each feed
  std::string generator;
  std::vector<int64_t> missed_steps;
  bool has_accuracy = false;
  std::vector<std::string> own_metrics;
  int64_t reported_steps = 0;
  Metrics metrics;
  std::vector<HistoryPoint> history;
  std::string inputs;  ///< a digest of the files that the job reads
  double fraction = 0;
  std::string host_generator;  ///< of a GPU job that has a process to itself
  ReplayCheck witness;         ///< the name is part of the format

  void set_plan(const JobPlan& job_plan, std::string_view step_method);
  /// The numbers of samples and batches, to which `position` refers.
  std::string_view batches() const;
  /// StepTraits::method
  std::string_view method() const;
};

struct CheckpointFile {
  CheckpointHeader header;
  std::vector<formats::NamedArray> arrays;  ///< contiguous
};

/// Replaces the file, whole or not at all, making the folder if need be.
void write_checkpoint_file(const std::filesystem::path& path, CheckpointFile content);

/// Throws if the file is missing, damaged or of another version.
CheckpointFile read_checkpoint_file(const std::filesystem::path& path);

}  // namespace packrun::worker
