// What `packrun profile` measured.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/node/profile_client.h"
#include "runner/support/text/json.h"

namespace packrun::views {

/// One job on both devices. A device that was not tried has nothing.
struct Measurement {
  int64_t batch_size = 0;  ///< the one that ran, which is at most the data's size
  std::optional<Probe> cpu;
  std::optional<Probe> gpu;
};

inline const Profile* profile_in(const std::optional<Probe>& probe) {
  return probe && probe->profile ? &*probe->profile : nullptr;
}

struct KindReport {
  std::string label;  ///< its entry's name, and the settings that tell it from that entry's others
  std::string first_job;  ///< the id of the one that was measured
  size_t jobs = 0;
  bool trains = true;
  bool is_reduced_precision = false;
  int threads = 1;
  int64_t dataset_bytes = 0;
  Measurement measured;
  std::vector<Measurement> batch_sizes;  ///< ascending
};

struct ProfileReport {
  std::optional<GpuSpec> gpu;
  /// Set if this host has none. Then `gpu` and its profiles, if any, are from the cache.
  std::optional<std::string> why_no_gpu;
  std::vector<KindReport> kinds;
};

/// What to do about one kind, in sentences.
std::vector<std::string> advice_on(const KindReport& kind, const ProfileReport& report);

std::string profile_text(const ProfileReport& report);

/// docs/reference/formats.md lists the keys.
Json profile_json(const ProfileReport& report);

}  // namespace packrun::views
