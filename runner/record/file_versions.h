// The contents of files and folders, as hashes that are worked out once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/record/fact_file.h"

namespace packrun::record {

/// What the file system says of a file, or of a folder's files.
struct FileStamp {
  std::string text;  ///< of sizes, times and inodes; empty if it cannot be read
  std::vector<std::filesystem::path> files;  ///< the file itself, or the folder's in order
  uintmax_t bytes = 0;
  double modified = 0;  ///< the latest, in seconds since the Unix epoch
  double settled = 0;   ///< from when a write is sure to change `text`
};

/// Hidden files and run directories are no part of a folder. Throws SetupError if one cannot be
/// listed.
FileStamp stamp_of(const std::filesystem::path& path);

/// To be called before the files are read, so that a later write cannot leave them the same stamp.
void wait_until_settled(const FileStamp& stamp);

/// Holds each path to the version that it had when it was first named. Hashes are kept in the
/// user's cache by their stamps.
class FileVersions {
 public:
  /// From now on, a Python module that has a copy under `folder` is read there.
  void prefer_copies_in(const std::string& folder) { copies_ = folder; }

  /// Reads no contents. Call it before anything else reads the file.
  void watch(const std::string& path);

  /// Throws SetupError if that version is gone before it could be read.
  const std::string& hash(const std::string& path);

  /// Whether the contents are no longer those of hash(). It looks once for each `round`.
  bool has_changed(const std::string& path, uint64_t round);

  /// Whether it has been found so already.
  bool was_changed(const std::string& path) const { return versions_.at(path).has_changed; }

  /// Of the contents as they are now.
  std::string present_hash(const std::filesystem::path& path);

  /// Ignores failure.
  void save_cache();

 private:
  struct Version {
    std::string stamp;
    std::string hash;
    uint64_t round = 0;
    bool has_changed = false;
  };

  std::string located(const std::string& path) const;
  std::string hash_of(const std::filesystem::path& path, const FileStamp& stamp);

  std::unordered_map<std::string, Version> versions_;
  std::optional<Facts> cache_;
  Facts used_;
  std::string copies_;
  bool has_news_ = false;
};

}  // namespace packrun::record
