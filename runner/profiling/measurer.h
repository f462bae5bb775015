#pragma once

#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "runner/node/profile_client.h"
#include "runner/node/validation_client.h"
#include "runner/profiling/profile_cache.h"
#include "runner/record/inputs.h"

namespace packrun {

struct JobToProfile {
  Job job;
  std::string key;  ///< of its kind
  int64_t batch_size = 0;
  std::string place;    ///< of its model in the manifest
  std::string refusal;  ///< why it cannot run
};

/// The same job with other batches, checked anew.
JobToProfile with_batch_size(const JobToProfile& original, int64_t size,
                             ValidationClient& validator, record::InputScanner& scanner);

/// Measures each kind of job once on this host's CPU or first GPU, and keeps the profiles for later
/// runs. On a host without a GPU, the cache stands in for one.
class Measurer {
 public:
  /// That is then a GPU with a profile of one of `gpu_kinds`. `worker`, which may be null, has no
  /// device yet. Each measurement is announced on `progress`.
  Measurer(const HostDescription& host, const std::vector<std::string>& gpu_kinds,
           std::unique_ptr<WorkerProcess> worker, std::ostream& progress);

  bool has_gpu() const { return gpu_client_.has_value(); }

  /// The host's, or the cache's.
  const std::optional<GpuSpec>& gpu() const { return gpu_; }

  /// Nothing if the host has no GPU, and the cache no profile.
  std::optional<Probe> on_gpu(const JobToProfile& subject);
  Probe on_cpu(const JobToProfile& subject) { return probe(subject, *cpu_client_, std::nullopt); }

 private:
  Probe probe(const JobToProfile& subject, ProfileClient& client,
              const std::optional<GpuSpec>& device);

  ProfileCache cache_;
  std::ostream* progress_;
  std::optional<GpuSpec> gpu_;
  std::optional<ProfileClient> gpu_client_;
  std::optional<ProfileClient> cpu_client_;
  std::map<std::pair<bool, std::string>, Probe> probes_;  ///< by whether on the GPU, and by kind
};

}  // namespace packrun
