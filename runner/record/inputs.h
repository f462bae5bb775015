// Telling whether the files that a job reads have changed.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runner/record/events.h"

namespace packrun::record {

/// Depends on contents alone, so touching or copying does not change it. A file over 4 MiB is
/// judged by its size and 64 samples; a folder over 4 MiB by its files' names and sizes and the
/// contents of 16 of them.
std::string fingerprint(const std::filesystem::path& path);

/// The resolved path of each file in the settings, by key; for one in a list, "KEY[INDEX]".
std::map<std::string, std::string> input_files(const Settings& settings);

/// Reads each file once, however many jobs name it.
class InputScanner {
 public:
  /// A job that starts from its parent's weights depends on what that one read, too.
  InputsDefined scan(const Settings& settings, const std::string& parents_inputs = "");

 private:
  std::map<std::string, std::string> by_path_;
};

}  // namespace packrun::record
