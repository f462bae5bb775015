#include "runner/profiling/profile_cache.h"

#include <algorithm>
#include <functional>
#include <set>
#include <system_error>

#include "runner/profiling/profile_file.h"
#include "runner/support/environment.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "runner/support/text/spelling.h"

namespace packrun {

namespace fs = std::filesystem;

namespace {

constexpr const char* kExtension = ".profile";
constexpr uintmax_t kBlockBytes = 4096;  // the least that a file takes on a disk
// Listing the folder is slow, so it is done once for each such share of the limit that is written.
constexpr uintmax_t kCheckDivisor = 16;

std::string device_key(const std::optional<GpuSpec>& gpu) {
  static const std::string cpu_model = processor_line().empty() ? host_name() : processor_line();
  return gpu ? repaired_text(gpu->gpu_type) + ";" + std::to_string(gpu->multiprocessors)
             : cpu_model;
}

std::optional<StoredProfile> load(const fs::path& file, uintmax_t most_bytes) {
  try {
    // This also throws for a pipe or a device, which reading might never finish.
    return fs::file_size(file) <= most_bytes ? decode_profile(read_file(file)) : std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

struct Listed {
  fs::file_time_type used;
  uintmax_t bytes = 0;
  fs::path path;
};

/// The profiles and the temporary files of writers, the most recently used first.
std::vector<Listed> list_files(const fs::path& folder) {
  std::vector<Listed> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code gone;
    const uintmax_t bytes = entry->file_size(gone);
    if (!gone && entry->path().filename().native().find(kExtension) != std::string::npos) {
      files.push_back({entry->last_write_time(gone), std::max(bytes, kBlockBytes), entry->path()});
    }
  }
  std::ranges::sort(files, std::greater(), &Listed::used);
  return files;
}

}  // namespace

ProfileCache ProfileCache::of_user(const std::string& libtorch_version) {
  return {user_cache_folder(), "packrun " PACKRUN_VERSION ", LibTorch " + libtorch_version};
}

ProfileCache::ProfileCache(const fs::path& folder, std::string software, uintmax_t most_bytes)
    : folder_(folder.empty() ? folder : folder / "profiles"),
      software_(std::move(software)),
      most_bytes_(most_bytes) {}

std::optional<Profile> ProfileCache::find(const std::optional<GpuSpec>& gpu,
                                          const std::string& kind) const {
  const fs::path file = file_of(gpu, kind);
  std::optional<StoredProfile> stored = folder_.empty() ? std::nullopt : load(file, most_bytes_);
  if (!stored || stored->software != software_ || stored->kind != repaired_text(kind) ||
      device_key(stored->gpu) != device_key(gpu)) {
    return std::nullopt;
  }
  std::error_code read_only;
  fs::last_write_time(file, fs::file_time_type::clock::now(), read_only);
  return std::move(stored->profile);
}

bool ProfileCache::store(const std::optional<GpuSpec>& gpu, const std::string& kind,
                         const Profile& profile) {
  if (gpu && profile.kernels.empty()) {
    const std::optional<Profile> earlier = find(gpu, kind);
    if (profile.timed_pair_gain == 0 || (earlier && !earlier->kernels.empty())) {
      return false;
    }
  }
  const StoredProfile stored{software_, kind, gpu, profile};
  const std::string bytes = encode_profile(stored);
  if (folder_.empty() || !is_plausible(stored) || bytes.size() > most_bytes_ / kCheckDivisor) {
    return false;
  }
  try {
    fs::create_directories(folder_);
    replace_file(file_of(gpu, kind), bytes);
  } catch (const std::system_error&) {
    return false;
  }
  if (const uintmax_t added = std::max<uintmax_t>(bytes.size(), kBlockBytes);
      added < bytes_until_check_) {
    bytes_until_check_ -= added;
  } else {
    drop_least_used();
    bytes_until_check_ = most_bytes_ / kCheckDivisor;
  }
  return true;
}

std::vector<GpuSpec> ProfileCache::gpus() const {
  std::vector<GpuSpec> gpus;
  std::set<std::string> devices_seen;
  for (const Listed& file : list_files(folder_)) {
    const std::string name = file.path.filename();
    const std::string device = name.substr(0, name.find('-'));
    if (devices_seen.contains(device)) {
      continue;
    }
    const std::optional<StoredProfile> stored = load(file.path, most_bytes_);
    if (!stored) {
      continue;
    }
    devices_seen.insert(device);
    // A copy under another name, or a writer's temporary file, must not list its GPU twice.
    if (stored->gpu && stored->software == software_ &&
        file_of(stored->gpu, "").filename().native().starts_with(device + "-")) {
      gpus.push_back(*stored->gpu);
    }
  }
  return gpus;
}

fs::path ProfileCache::file_of(const std::optional<GpuSpec>& gpu, const std::string& kind) const {
  return folder_ /
         (stable_hash(software_ + ";" + device_key(gpu)) + "-" + stable_hash(kind) + kExtension);
}

void ProfileCache::drop_least_used() const {
  uintmax_t bytes = most_bytes_ / kCheckDivisor;  // room for what comes before the next check
  for (const Listed& file : list_files(folder_)) {
    bytes += file.bytes;
    if (bytes > most_bytes_) {
      std::error_code ignored;
      fs::remove(file.path, ignored);
    }
  }
}

}  // namespace packrun
