#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "runner/cli/doctor/checks.h"

namespace packrun::doctor {
namespace {

namespace fs = std::filesystem;

constexpr double kGiB = 1 << 30;

/// Such as "lustre".
std::string file_system_of(const fs::path& folder) {
  struct stat about {};
  ::stat(folder.c_str(), &about);
  const std::string wanted = fmt::format("{}:{}", major(about.st_dev), minor(about.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string word;
    if (std::istringstream(line) >> word >> word >> word && word == wanted) {
      std::istringstream(line.substr(line.find(" - ") + 3)) >> word;
      return word;
    }
  }
  return "an unknown file system";
}

/// Does what a run does to its files, and returns whether they can be locked too.
bool try_writing(const fs::path& folder) {
  const fs::path file = folder / fmt::format(".packrun-doctor-{}-{}", host_name(), ::getpid());
  replace_file(file, std::string(size_t{1} << 16, 'x'));
  const bool has_locks = ::flock(open_file(file, O_RDONLY).get(), LOCK_SH | LOCK_NB) == 0;
  fs::remove(file);
  return has_locks;
}

}  // namespace

Check check_storage(const fs::path& directory) {
  fs::path folder = fs::absolute(directory);
  for (std::error_code error; !fs::exists(folder, error);) {
    folder = folder.parent_path();
  }
  bool has_locks = false;
  double free_gib = 0;
  try {
    has_locks = try_writing(folder);
    free_gib = static_cast<double>(fs::space(folder).available) / kGiB;
  } catch (const std::system_error& error) {
    return {Verdict::failed,
            fmt::format("{} cannot be written: {}", folder.string(), error.code().message()),
            "see to its permissions and your quota, or choose another folder with --output"};
  }
  const std::string type = file_system_of(folder);
  const std::string found =
      fmt::format("{} is on {}, with {:.1f} GiB free", folder.string(), type, free_gib);
  if (type == "tmpfs" || type == "ramfs") {
    return {Verdict::warning, found + ", but only in this host's memory",
            "keep results on a disk that every host shares, with --output"};
  }
  if (free_gib < 1) {
    return {Verdict::warning, found, "make room for checkpoints, or choose another --output"};
  }
  if (!has_locks) {
    return {Verdict::warning, found + ", but has no file locks",
            "packrun needs none, but h5py and h5dump need HDF5_USE_FILE_LOCKING=FALSE there"};
  }
  return {Verdict::ok, found};
}

}  // namespace packrun::doctor
