#include "runner/record/file_versions.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "runner/job/run_directory.h"
#include "runner/record/run_lock.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/file_hash.h"
#include "runner/support/hash.h"
#include "runner/support/python.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

constexpr const char* kUnreadable = "unreadable";  // The job that needs it will say why.
constexpr size_t kMostCachedHashes = 20'000;
// How coarse a file's times can be, where they have a fraction of a second and where not.
constexpr double kFineTick = 0.02;
constexpr double kCoarseTick = 2;

double seconds_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

fs::path hash_cache_file() {
  const fs::path folder = user_cache_folder();
  return folder.empty() ? folder : folder / "file-hashes";
}

std::vector<fs::path> files_in(const fs::path& folder) try {
  std::vector<fs::path> files;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink |
                                                     fs::directory_options::skip_permission_denied);
  for (std::error_code ignored; entry != fs::recursive_directory_iterator(); ++entry) {
    // File managers and version control leave hidden files about.
    if (const std::string name = entry->path().filename();
        name.starts_with('.') || name == kBytecodeFolder ||
        (entry->is_directory(ignored) &&
         fs::exists(RunDirectory{entry->path()}.journal(), ignored) &&
         fs::exists(RunDirectory{entry->path()}.manifest(), ignored))) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored)) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(
      files, {}, [](const fs::path& file) -> const auto& { return file.native(); });
  return files;
} catch (const fs::filesystem_error& error) {
  throw SetupError(fmt::format("cannot list {}: {}", folder.string(), error.code().message()));
}

std::string hash_contents(const fs::path& path, const std::vector<fs::path>& files) {
  const std::vector<std::string> hashes = hash_files(files);
  if (!fs::is_directory(path)) {
    return hashes.front();
  }
  std::string listing;
  for (size_t index = 0; index < files.size(); ++index) {
    listing +=
        fmt::format("{} {}\n", files[index].lexically_relative(path).string(), hashes[index]);
  }
  return stable_hash(listing);
}

}  // namespace

FileStamp stamp_of(const fs::path& path) {
  FileStamp stamp;
  std::error_code ignored;
  const bool is_folder = fs::is_directory(path, ignored);
  std::string listing;
  for (fs::path& file : is_folder ? files_in(path) : std::vector{path}) {
    struct stat status {};
    if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
        ::access(file.c_str(), R_OK) != 0) {
      continue;
    }
    // A program can set the time of modification back, but not that of the last change.
    listing += fmt::format("{} {} {} {}.{} {}.{}\n", file.native(), status.st_size, status.st_ino,
                           status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec);
    const double tick = status.st_ctim.tv_nsec == 0 ? kCoarseTick : kFineTick;
    stamp.bytes += static_cast<uintmax_t>(status.st_size);
    stamp.modified = std::max(stamp.modified, seconds_of(status.st_mtim));
    stamp.settled = std::max(stamp.settled, seconds_of(status.st_ctim) + tick);
    stamp.files.push_back(std::move(file));
  }
  stamp.text = listing.empty() ? "" : stable_hash(path.native() + '\n' + listing);
  return stamp;
}

void wait_until_settled(const FileStamp& stamp) {
  if (const double early = stamp.settled - seconds_since_epoch(); early > 0) {
    // The file server's clock may be ahead.
    std::this_thread::sleep_for(
        std::chrono::duration<double>(early <= kCoarseTick ? early : kFineTick));
  }
}

std::string FileVersions::located(const std::string& path) const {
  const bool has_copy = !copies_.empty() && path.ends_with(".py") && fs::exists(copies_ + path);
  return has_copy ? copies_ + path : path;
}

void FileVersions::watch(const std::string& path) {
  if (!versions_.contains(path)) {
    versions_[path].stamp = stamp_of(located(path)).text;
  }
}

const std::string& FileVersions::hash(const std::string& path) {
  watch(path);
  Version& version = versions_.at(path);
  if (version.hash.empty()) {
    const FileStamp stamp = stamp_of(located(path));
    std::string found = stamp.text == version.stamp ? hash_of(located(path), stamp) : "";
    if (found.empty()) {
      throw SetupError(fmt::format(
          "{} changed while it was being read. Try again when it is complete, or use a copy",
          path));
    }
    version.hash = std::move(found);
  }
  return version.hash;
}

bool FileVersions::has_changed(const std::string& path, uint64_t round) {
  Version& version = versions_.at(path);
  if (!version.has_changed && std::exchange(version.round, round) != round) {
    if (const FileStamp stamp = stamp_of(located(path)); stamp.text != version.stamp) {
      version.has_changed = hash_of(located(path), stamp) != version.hash;
      version.stamp = stamp.text;
    }
  }
  return version.has_changed;
}

std::string FileVersions::present_hash(const fs::path& path) {
  return hash_of(located(path), stamp_of(located(path)));
}

/// Empty if the files do not keep that stamp while they are read.
std::string FileVersions::hash_of(const fs::path& path, const FileStamp& stamp) {
  if (stamp.text.empty()) {
    return kUnreadable;
  }
  if (!cache_) {
    cache_ = read_facts(hash_cache_file());
  }
  if (const auto known = cache_->find(stamp.text); known != cache_->end()) {
    return used_[stamp.text] = known->second;
  }
  wait_until_settled(stamp);
  try {
    const std::string found = hash_contents(path, stamp.files);
    if (stamp_of(path).text != stamp.text) {
      return "";
    }
    has_news_ = true;
    return used_[stamp.text] = (*cache_)[stamp.text] = found;
  } catch (const std::system_error&) {
    return "";
  }
}

void FileVersions::save_cache() {
  const fs::path file = hash_cache_file();
  if (!std::exchange(has_news_, false) || file.empty()) {
    return;
  }
  Facts all = used_;
  if (Facts stored = read_facts(file); stored.size() < kMostCachedHashes) {
    all.merge(stored);
  }
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  write_fleeting_file(file, fact_text(all));
}

}  // namespace packrun::record
