#include "runner/validation/light_checks.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <set>

#include "runner/job/command_line.h"
#include "runner/record/inputs.h"

namespace packrun {
namespace {

constexpr uintmax_t kMostLightBytes = 32 << 20;
constexpr size_t kMostLightFiles = 500;

/// It looks no further than it must, since even listing a large data set is heavy work.
bool has_large_inputs(const Manifest& manifest) {
  namespace fs = std::filesystem;
  std::set<std::string> seen;
  uintmax_t bytes = 0;
  size_t files = 0;
  const auto is_too_much = [&](const fs::directory_entry& entry) {
    std::error_code is_folder;
    const uintmax_t size = entry.file_size(is_folder);
    bytes += is_folder ? 0 : size;
    return ++files > kMostLightFiles || bytes > kMostLightBytes;
  };
  for (const Job& job : manifest.jobs) {
    for (const auto& [key, path] : record::input_files(job.settings)) {
      if (key.ends_with(".plugin") || !seen.insert(path).second) {
        continue;
      }
      std::error_code error;
      if (is_too_much(fs::directory_entry(path, error))) {
        return true;
      }
      for (fs::recursive_directory_iterator entry(
               path, fs::directory_options::follow_directory_symlink, error);
           entry != fs::recursive_directory_iterator(); entry.increment(error)) {
        if (is_too_much(*entry)) {
          return true;
        }
      }
    }
  }
  return false;
}

}  // namespace

std::string why_not_to_try(const Manifest& manifest, Purpose purpose) {
  if (!manifest.awaited_file.empty()) {
    return manifest.awaited_file + " does not exist yet";
  }
  const auto runs_program = [](const Job& job) { return is_command(job.settings); };
  if (purpose != Purpose::run && !manifest.setup.empty() &&
      std::ranges::any_of(manifest.jobs, runs_program)) {
    return "`setup` may provide what their commands need";
  }
  return purpose == Purpose::submission && has_large_inputs(manifest) ? "their files are large"
                                                                      : "";
}

}  // namespace packrun
