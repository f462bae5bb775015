#include "runner/record/inputs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <vector>

#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

// Stored fingerprints are compared with new ones, so these never change.
constexpr uintmax_t kWholeFileBytes = 4 << 20;
constexpr uintmax_t kSamples = 64;
constexpr uintmax_t kSampleBytes = 16 << 10;
constexpr size_t kSampledFiles = 16;

std::string file_fingerprint(const fs::path& path) {
  const uintmax_t size = fs::file_size(path);
  if (size <= kWholeFileBytes) {
    return stable_hash(read_file(path));
  }
  const FileDescriptor file = open_file(path, O_RDONLY);
  std::string samples(kSamples * kSampleBytes, '\0');
  for (uintmax_t sample = 0; sample < kSamples; ++sample) {
    // The first and the last bytes are among them: formats keep their checksums there.
    const auto offset = static_cast<off_t>((size - kSampleBytes) * sample / (kSamples - 1));
    if (::pread(file.get(), &samples[sample * kSampleBytes], kSampleBytes, offset) < 0) {
      throw_errno("cannot read " + path.string());
    }
  }
  return stable_hash(samples + std::to_string(size));
}

std::string folder_fingerprint(const fs::path& folder) {
  std::vector<std::pair<std::string, uintmax_t>> files;
  uintmax_t bytes = 0;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink |
                                                     fs::directory_options::skip_permission_denied);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    // File managers and version control leave hidden files about.
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.emplace_back(entry->path().lexically_relative(folder), entry->file_size());
      bytes += files.back().second;
    }
  }
  std::ranges::sort(files);
  const size_t stride =
      bytes <= kWholeFileBytes ? 1 : (files.size() + kSampledFiles - 1) / kSampledFiles;
  std::string listing;
  for (size_t index = 0; index < files.size(); ++index) {
    const auto& [name, size] = files[index];
    listing += fmt::format("{} {} {}\n", name, size,
                           index % stride == 0 ? file_fingerprint(folder / name) : "");
  }
  return stable_hash(listing);
}

void add_files(const std::string& key, const Value& value,
               std::map<std::string, std::string>& files) {
  if (value.is<Path>()) {
    files[key] = value.as<Path>().resolved;
  } else if (value.is<Value::List>()) {
    const auto& items = value.as<Value::List>();
    for (size_t index = 0; index < items.size(); ++index) {
      if (items[index].is<Path>() || items[index].is<Value::List>()) {
        add_files(fmt::format("{}[{}]", key, index), items[index], files);
      }
    }
  }
}

}  // namespace

std::string fingerprint(const fs::path& path) {
  try {
    return fs::is_directory(path) ? folder_fingerprint(path) : file_fingerprint(path);
  } catch (const std::system_error&) {
    return "unreadable";  // The job that needs it will say why.
  }
}

std::map<std::string, std::string> input_files(const Settings& settings) {
  std::map<std::string, std::string> files;
  for (const auto& [key, value] : settings.own()) {
    add_files(key, value, files);
  }
  if (settings.base()) {
    for (const auto& [key, value] : *settings.base()) {
      if (!settings.own().contains(key)) {
        add_files(key, value, files);
      }
    }
  }
  return files;
}

InputsDefined InputScanner::scan(const Settings& settings, const std::string& parents_inputs) {
  InputsDefined inputs;
  std::string listing;
  for (const auto& [key, path] : input_files(settings)) {
    const auto [known, is_new] = by_path_.try_emplace(path);
    if (is_new) {
      known->second = fingerprint(path);
    }
    inputs.files[key] = known->second;
    listing += fmt::format("{}={}\n", key, known->second);
  }
  inputs.inputs = stable_hash(listing + parents_inputs);
  return inputs;
}

}  // namespace packrun::record
