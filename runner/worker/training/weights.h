// A model's state to and from files.
#pragma once

#include <packrun/tensors.h>

#include <filesystem>
#include <vector>

#include "formats/weights.h"

namespace packrun::worker {

std::vector<formats::WantedTensor> wanted_tensors(const sdk::Tensors& state);

/// Throws SettingError unless the file fits. It reads none of the data.
void check_weights(const std::filesystem::path& file, const formats::Wanted& wanted);

/// Copies the file's tensors into `state`, on whatever device that is.
void load_weights(const std::filesystem::path& file, const sdk::Tensors& state,
                  const formats::NamePatterns& skipped);

/// Writes safetensors, whole or not at all, making the folder if need be. Weights come with the
/// `statistics` of their data.
void save_tensors(const std::filesystem::path& file, const sdk::Tensors& tensors,
                  const std::string& statistics = "");

}  // namespace packrun::worker
