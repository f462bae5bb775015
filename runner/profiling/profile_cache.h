#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "schedulers/cost/profile.h"

namespace packrun {

/// Profiles kept between runs, one to a file. Any number of processes may use a folder at once.
/// Nothing here fails: what cannot be read or believed is not found, and what cannot be written is
/// not kept.
///
/// A device is a GPU's spec, or nothing for this host's model of CPU. A kind is a kind_key().
class ProfileCache {
 public:
  static constexpr uintmax_t kMostBytes = uintmax_t{64} << 20;

  /// The one in $PACKRUN_CACHE, else $XDG_CACHE_HOME/packrun, else ~/.cache/packrun.
  static ProfileCache of_user(const std::string& libtorch_version);

  /// Only profiles stored with the same `software` are seen. An empty `folder` keeps nothing.
  ProfileCache(const std::filesystem::path& folder, std::string software,
               uintmax_t most_bytes = kMostBytes);

  std::optional<Profile> find(const std::optional<GpuSpec>& gpu, const std::string& kind) const;

  /// Returns whether it was kept. A GPU's profile is not if the cost model could do nothing with
  /// it, or if it has no trace and would replace one that has.
  bool store(const std::optional<GpuSpec>& gpu, const std::string& kind, const Profile& profile);

  /// The models of GPU that have a profile, the most recently used first.
  std::vector<GpuSpec> gpus() const;

 private:
  std::filesystem::path file_of(const std::optional<GpuSpec>& gpu, const std::string& kind) const;
  void drop_least_used() const;

  std::filesystem::path folder_;
  std::string software_;
  uintmax_t most_bytes_;
  uintmax_t bytes_until_check_ = 0;
};

}  // namespace packrun
