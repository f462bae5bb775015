// A model's state to and from files.
#pragma once

#include <packrun/tensors.h>

#include <filesystem>
#include <vector>

#include "formats/weights/weights.h"
#include "runner/job/settings.h"

namespace packrun::worker {

std::vector<formats::WantedTensor> wanted_tensors(const sdk::Tensors& state);

/// Throws SettingError unless the job's `weights` fit. It reads data only to tell copies apart.
void check_weights(const Settings& job, const std::vector<formats::WantedTensor>& state);

/// Copies the job's `weights` into `state`, on whatever device that is.
void load_weights(const Settings& job, const sdk::Tensors& state);

/// Writes safetensors, whole or not at all, making the folder if need be. Weights come with the
/// `statistics` of their data.
void save_tensors(const std::filesystem::path& file, const sdk::Tensors& tensors,
                  const std::string& statistics = "");

}  // namespace packrun::worker
