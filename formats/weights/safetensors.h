#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/arrays/array.h"

namespace packrun::formats {

/// In a file of predictions, the entry of the metadata that holds text_of_rows(). If a header has
/// no room for that, it is a tensor of the rows.
inline constexpr const char* kPredictionRows = "packrun.rows";

/// Maps the file and reads only its header. Tensors come in the order of their data.
std::vector<NamedArray> read_safetensors(const std::filesystem::path& path);

std::vector<NamedArray> parse_safetensors(const Bytes& file);

/// A tensor of a type that no Array holds.
struct UnreadableTensor {
  std::string name;
  std::string fault;
};

/// As parse_safetensors(), but lists such tensors where that refuses the file.
std::vector<NamedArray> parse_readable_tensors(const Bytes& file,
                                               std::vector<UnreadableTensor>& unreadable);

bool is_safetensors(const Bytes& file);

using Metadata = std::map<std::string, std::string>;

/// The texts in the header's `__metadata__`.
Metadata parse_safetensors_metadata(const Bytes& file);

/// Throws FormatError if the file has a checksum, and the tensors parsed from it do not match that.
void verify_safetensors(const Bytes& file, const std::vector<NamedArray>& tensors);

/// The arrays must be contiguous. The metadata gains their checksum.
void write_safetensors(const std::filesystem::path& path, const std::vector<NamedArray>& tensors,
                       const Metadata& metadata = {});

}  // namespace packrun::formats
