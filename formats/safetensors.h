#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/array.h"

namespace packrun::formats {

/// Maps the file and reads only its header. Tensors come in the order of their data.
std::vector<NamedArray> read_safetensors(const std::filesystem::path& path);

std::vector<NamedArray> parse_safetensors(const Bytes& file);

bool is_safetensors(const Bytes& file);

using Metadata = std::map<std::string, std::string>;

/// The texts in the header's `__metadata__`.
Metadata parse_safetensors_metadata(const Bytes& file);

/// The arrays must be contiguous.
void write_safetensors(const std::filesystem::path& path, const std::vector<NamedArray>& tensors,
                       const Metadata& metadata = {});

}  // namespace packrun::formats
