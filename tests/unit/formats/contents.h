// Each reader as a function from a file to all that it holds, for the tests and the fuzzers.
#pragma once

#include <numeric>
#include <string>

#include "formats/arrays/idx.h"
#include "formats/arrays/npy.h"
#include "formats/weights/safetensors.h"
#include "formats/weights/weights.h"

namespace packrun::test {

/// The bytes of an array's elements, in C order.
inline std::string elements(const formats::Array& array) {
  const size_t width = element_size(array.type);
  std::string bytes;
  for (size_t i = 0; i < formats::byte_count(array.shape, 1); ++i) {
    size_t offset = 0;
    for (size_t axis = array.shape.size(), rest = i; axis-- > 0; rest /= array.shape[axis]) {
      offset += rest % array.shape[axis] * array.strides[axis];
    }
    bytes.append(reinterpret_cast<const char*>(array.data) + offset * width, width);
  }
  return bytes;
}

/// Numbers as elements(), or a line for each text.
inline std::string contents(const formats::StoredArray& array) {
  const formats::StoredSource source(array, "the array");
  if (source.holds_text()) {
    std::string lines;
    for (const std::string& text : source.read_text()) {
      lines += text + "\n";
    }
    return lines;
  }
  std::vector<int64_t> rows(source.shape().front());
  std::iota(rows.begin(), rows.end(), 0);
  const formats::Array all = source.read_rows(rows);
  return {reinterpret_cast<const char*>(all.data), array.data.size};
}

inline std::string idx_contents(const formats::Bytes& file) {
  return contents(formats::parse_idx(file));
}

inline std::string npy_contents(const formats::Bytes& file) {
  return contents(formats::parse_npy(file));
}

inline std::string npz_contents(const formats::Bytes& file) {
  const formats::ZipArchive archive(file);
  const std::string x = contents(parse_npz_member(archive, "x"));
  return x + contents(parse_npz_member(archive, "y"));
}

inline std::string safetensors_contents(const formats::Bytes& file) {
  std::string bytes;
  for (const formats::NamedArray& tensor : parse_safetensors(file)) {
    bytes += tensor.name + elements(tensor.array);
  }
  return bytes;
}

/// For the model of samples/make_samples.py.
inline std::string weights_contents(const formats::Bytes& file) {
  const std::vector<formats::WantedTensor> wanted{{"fc.weight", {2, 3}, 0}, {"fc.bias", {2}, 1}};
  std::string bytes;
  for (const auto& array : parse_weights(file, {wanted}, formats::Checksums::verify)) {
    bytes += elements(array.value());
  }
  return bytes;
}

}  // namespace packrun::test
