// What a training checkpoint records of how its model was built.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace packrun::formats {

/// Values as text, by dotted name, such as "encoder.activation".
using HyperParameters = std::map<std::string, std::string>;

/// Those that may change what the model computes from its weights, unlike a learning rate or a
/// seed. Absent if the file records none of either kind. Throws FormatError.
std::optional<HyperParameters> read_hyper_parameters(const std::filesystem::path& path);

}  // namespace packrun::formats
