#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/images/transform.h"

namespace packrun::datasets {

/// For each file, why it cannot be decoded, or nothing.
std::vector<std::string> find_faults(const std::vector<std::string>& files);

/// Image files as samples of one size. As many as memory allows are decoded once, at the start, and
/// the others whenever they are read. Any thread may read. Errors are formats::FormatError.
class ImageSet {
 public:
  /// There is at least one file.
  ImageSet(std::vector<std::string> files, const formats::ImageTransform& transform,
           int bit_depth = formats::kWideBits);

  int64_t count() const { return std::ssize(files_); }
  int64_t kept_count() const { return kept_count_; }
  formats::ImageSize size() const { return size_; }

  /// Writes RGB x height x width bytes for each sample.
  void read(std::span<const int64_t> samples, uint8_t* output) const;

  /// Throws unless a sample of that size, made from `file`, can go in a batch with these.
  void require_size(formats::ImageSize size, const std::string& file) const;

 private:
  formats::Image decode_file(const std::string& file) const;
  void decode(std::span<const int64_t> samples, std::span<uint8_t* const> outputs) const;
  void keep_next_block();

  std::vector<std::string> files_;
  formats::ImageTransform transform_;
  int bit_depth_;
  formats::ImageSize size_;
  int64_t block_samples_ = 0;
  std::vector<std::unique_ptr<uint8_t[]>> blocks_;  ///< the first kept_count_ samples
  int64_t kept_count_ = 0;
};

}  // namespace packrun::datasets
