#include "runner/record/sampled_inputs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "formats/weights/safetensors.h"
#include "runner/record/file_versions.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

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
    const auto offset = static_cast<off_t>((size - kSampleBytes) * sample / (kSamples - 1));
    if (::pread(file.get(), &samples[sample * kSampleBytes], kSampleBytes, offset) < 0) {
      throw_errno("cannot read " + path.string());
    }
  }
  return stable_hash(samples + std::to_string(size));
}

std::string folder_fingerprint(const fs::path& folder, const FileStamp& stamp) {
  const std::vector<fs::path>& files = stamp.files;
  const size_t stride =
      stamp.bytes <= kWholeFileBytes ? 1 : (files.size() + kSampledFiles - 1) / kSampledFiles;
  std::string listing;
  for (size_t index = 0; index < files.size(); ++index) {
    const fs::path& file = files[index];
    listing += fmt::format("{} {} {}\n", file.lexically_relative(folder).string(),
                           fs::file_size(file), index % stride == 0 ? file_fingerprint(file) : "");
  }
  return stable_hash(listing);
}

}  // namespace

std::string inputs_of_checkpoint(const fs::path& file) try {
  for (const auto& [name, array] : formats::read_safetensors(file)) {
    if (name == "bookmark") {
      const auto* bytes = reinterpret_cast<const uint8_t*>(array.data);
      return nlohmann::json::from_cbor(bytes, bytes + array.shape.at(0)).value("inputs", "");
    }
  }
  return "";
} catch (const std::exception&) {
  return "";
}

bool SampledInputs::is_unchanged(const std::string& path, const std::string& fingerprint,
                                 double time) {
  const auto [entry, is_new] = by_path_.try_emplace(path);
  Sample& sample = entry->second;
  if (const FileStamp stamp = is_new ? stamp_of(path) : FileStamp{}; !stamp.text.empty()) {
    sample = {fs::is_directory(path) ? folder_fingerprint(path, stamp) : file_fingerprint(path),
              stamp.bytes <= kWholeFileBytes, stamp.modified};
  }
  const bool is_old = sample.modified <= time;
  // A file that no setting names got no fingerprint at all.
  return fingerprint.empty() ? is_old
                             : sample.fingerprint == fingerprint && (sample.is_whole || is_old);
}

bool SampledInputs::descends_from(const InputsDefined& sampled, const std::string& parents_inputs) {
  std::string listing;
  for (const auto& [key, fingerprint] : sampled.files) {
    listing += fmt::format("{}={}\n", key, fingerprint);
  }
  return stable_hash(listing + parents_inputs) == sampled.inputs;
}

}  // namespace packrun::record
