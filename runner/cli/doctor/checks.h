// What `packrun doctor` looks at. Each check tries the real thing.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runner/cluster/mpi/world.h"
#include "runner/node/profile_client.h"
#include "runner/node/validation_client.h"

namespace packrun::doctor {

enum class Verdict {
  ok,
  skipped,  ///< there is nothing of the kind here
  warning,  ///< runs work on this host, but something is slower or missing
  failed,   ///< runs do not work
};

struct Check {
  Verdict verdict = Verdict::ok;
  std::string message;
  std::string advice;  ///< how to mend it
};

/// Trains a small built-in model, on this rank's CPU and GPUs.
class DeviceChecks {
 public:
  /// Every rank but the first must be in follow().
  DeviceChecks(MpiWorld& world, ValidationClient& validator);

  Check libtorch();
  Check cuda();
  Check cupti();

 private:
  Check without_gpus() const;
  const std::vector<Probe>& gpu_probes();

  std::vector<RankHello> ranks_;
  std::optional<Job> job_;
  Check failure_;  ///< why there is no job
  ValidationClient* validator_;
  std::vector<Probe> gpu_probes_;  ///< made when first asked for
};

/// Alone, it starts two ranks of `packrun doctor`.
Check check_mpi(const MpiWorld& world);

Check check_slurm();

/// Starts a worker in the interpreter that manifests with Python code would get.
Check check_python();

/// `directory` need not exist, and is not made.
Check check_storage(const std::filesystem::path& directory);

}  // namespace packrun::doctor
