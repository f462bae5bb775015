#include "plugins/datasets/images/free_memory.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <sstream>
#include <string>

namespace packrun::datasets {
namespace {

namespace fs = std::filesystem;

/// What one version of control groups calls things.
struct GroupVersion {
  std::string_view marker;  ///< comes before the group's path in /proc/self/cgroup
  const char* mount;
  const char* limit;
  const char* private_bytes;
  const char* shared_bytes;
};

constexpr std::array<GroupVersion, 2> kGroupVersions{{
    {"::/", "sys/fs/cgroup", "memory.max", "anon", "shmem"},
    {":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss", "total_shmem"},
}};

/// From lines that start with a name and a number.
std::map<std::string, double> read_figures(const fs::path& path) {
  std::map<std::string, double> figures;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    words >> figures[name];
  }
  return figures;
}

double free_share_of_group(const fs::path& group, const GroupVersion& version) {
  double limit = 0;
  if (!(std::ifstream(group / version.limit) >> limit) || limit <= 0) {
    return 1;
  }
  auto used = read_figures(group / "memory.stat");
  return 1 - (used[version.private_bytes] + used[version.shared_bytes]) / limit;
}

}  // namespace

double free_memory_share(const fs::path& root) {
  auto machine = read_figures(root / "proc/meminfo");
  double share = machine["MemAvailable:"] / std::max(1.0, machine["MemTotal:"]);
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    for (const GroupVersion& version : kGroupVersions) {
      const size_t marker = line.find(version.marker);
      if (marker == std::string::npos) {
        continue;
      }
      fs::path group = root / version.mount;
      share = std::min(share, free_share_of_group(group, version));
      for (const fs::path& inner : fs::path(line.substr(marker + version.marker.size()))) {
        share = std::min(share, free_share_of_group(group /= inner, version));
      }
    }
  }
  return share;
}

}  // namespace packrun::datasets
