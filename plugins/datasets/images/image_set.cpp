#include "plugins/datasets/images/image_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <system_error>
#include <thread>

#include "formats/listing.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/images/free_memory.h"

namespace packrun::datasets {
namespace {

using formats::FormatError;

constexpr int64_t kBlockBytes = int64_t{64} << 20;
constexpr int64_t kAlwaysKeptBytes = int64_t{256} << 20;
// All the workers of a host stop at this mark together, however many there are.
constexpr double kLeastFreeShare = 1.0 / 3;

std::optional<int64_t> number_from_environment(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : std::optional(std::strtoll(text, nullptr, 10));
}

bool may_keep(int64_t bytes) {
  if (const auto megabytes = number_from_environment("PACKRUN_IMAGE_CACHE_MB")) {
    return bytes >> 20 < *megabytes;
  }
  return bytes <= kAlwaysKeptBytes || free_memory_share() > kLeastFreeShare;
}

/// `task` must not throw. A worker's rank sets the variable, from the CPUs that it may use.
void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      task(index);
    }
  };
  const int64_t threads = number_from_environment("PACKRUN_DECODE_THREADS").value_or(1);
  std::vector<std::jthread> helpers;
  try {
    while (std::ssize(helpers) + 1 < std::min(threads, count)) {
      helpers.emplace_back(work);
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
}

}  // namespace

std::vector<std::string> find_faults(const std::vector<std::string>& files) {
  std::vector<std::string> faults(files.size());
  run_in_parallel(std::ssize(files), [&](int64_t index) {
    // Any other failure is of the machine and not the file, and is met again when it is decoded.
    bool is_mapped = false;
    try {
      const formats::Bytes bytes = formats::map_file(files[index]);
      is_mapped = true;
      formats::decode_image(bytes);
    } catch (const FormatError& error) {
      faults[index] = is_mapped ? error.what() : "";
    } catch (const std::exception&) {
      faults[index].clear();
    }
  });
  return faults;
}

ImageSet::ImageSet(std::vector<std::string> files, const formats::ImageTransform& transform,
                   int bit_depth)
    : files_(std::move(files)),
      transform_(transform),
      bit_depth_(bit_depth),
      size_(transform_.output_size(decode_file(files_.front()).size)) {
  if (size_.height * size_.width > formats::kMaxImagePixels) {
    throw FormatError(fmt::format("{}: it would be resized to [{}, {}], which is too large",
                                  files_.front(), size_.height, size_.width));
  }
  block_samples_ = std::max<int64_t>(1, kBlockBytes / size_.bytes());
  while (kept_count_ < count() && may_keep(kept_count_ * size_.bytes())) {
    keep_next_block();
  }
}

void ImageSet::read(std::span<const int64_t> samples, uint8_t* output) const {
  std::vector<int64_t> absent;
  std::vector<uint8_t*> outputs;
  for (const int64_t sample : samples) {
    if (sample < kept_count_) {
      const uint8_t* block = blocks_.at(sample / block_samples_).get();
      std::copy_n(block + sample % block_samples_ * size_.bytes(), size_.bytes(), output);
    } else {
      absent.push_back(sample);
      outputs.push_back(output);
    }
    output += size_.bytes();
  }
  decode(absent, outputs);
}

void ImageSet::require_size(formats::ImageSize size, const std::string& file) const {
  if (size == size_) {
    return;
  }
  const std::optional<int64_t>& side = transform_.shorter_side;
  const std::string remedy =
      side ? fmt::format(
                 "'resize: {0}' keeps each image's proportions, so add 'crop: {0}', or "
                 "write 'resize: [{0}, {0}]'",
                 *side)
           : "to make them alike, add 'resize' and 'crop' (256 and 224 for ImageNet models), or "
             "'resize: [HEIGHT, WIDTH]'";
  throw FormatError(fmt::format("{} has the size [{}, {}], but {} has [{}, {}]: {}", file,
                                size.height, size.width, files_.front(), size_.height, size_.width,
                                remedy));
}

formats::Image ImageSet::decode_file(const std::string& file) const {
  return formats::parse_file(file, [&](const formats::Bytes& bytes) {
    return formats::decode_image(bytes, formats::kMaxImagePixels, bit_depth_);
  });
}

void ImageSet::decode(std::span<const int64_t> samples, std::span<uint8_t* const> outputs) const {
  struct Outcome {
    formats::ImageSize size;
    std::string failure;
  };
  std::vector<Outcome> outcomes(samples.size());
  run_in_parallel(std::ssize(samples), [&](int64_t index) {
    const std::string& file = files_[samples[index]];
    try {
      const formats::Image image = decode_file(file);
      outcomes[index].size = transform_.output_size(image.size);
      if (outcomes[index].size == size_) {
        transform_.apply(image, outputs[index]);
      }
    } catch (const FormatError& error) {
      outcomes[index].failure = error.what();
    } catch (const std::exception& error) {
      outcomes[index].failure = file + ": " + error.what();
    }
  });

  // In order, so that messages do not depend on timing.
  std::string first_failure;
  std::vector<std::string> other_files;
  for (size_t index = 0; index < samples.size(); ++index) {
    const std::string& file = files_[samples[index]];
    if (outcomes[index].failure.empty()) {
      require_size(outcomes[index].size, file);
    } else if (first_failure.empty()) {
      first_failure = outcomes[index].failure;
    } else {
      other_files.push_back(file);
    }
  }
  if (!first_failure.empty()) {
    throw FormatError(
        first_failure +
        (other_files.empty() ? "" : ". These fail too: " + formats::listing(other_files)) +
        ". To leave out such files, set 'skip_unreadable: true'");
  }
}

void ImageSet::keep_next_block() {
  const int64_t rows = std::min(block_samples_, count() - kept_count_);
  auto block = std::make_unique_for_overwrite<uint8_t[]>(rows * size_.bytes());
  std::vector<int64_t> samples;
  std::vector<uint8_t*> outputs;
  for (int64_t row = 0; row < rows; ++row) {
    samples.push_back(kept_count_ + row);
    outputs.push_back(block.get() + row * size_.bytes());
  }
  decode(samples, outputs);
  blocks_.push_back(std::move(block));
  kept_count_ += rows;
}

}  // namespace packrun::datasets
