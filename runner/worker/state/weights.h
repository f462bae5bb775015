// A model's state to and from files.
#pragma once

#include <packrun/tensors.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "formats/weights/omissions.h"
#include "formats/weights/safetensors.h"
#include "formats/weights/weights.h"
#include "runner/job/settings.h"

namespace packrun::worker {

/// The entry of a weights file's metadata with what a checkpoint gave its Python model, as JSON.
inline constexpr const char* kHyperParametersEntry = "packrun.hyper_parameters";

std::vector<formats::WantedTensor> wanted_tensors(const sdk::Tensors& state);

/// Throws SettingError unless the job's `weights` fit. It reads data only to tell copies apart.
void check_weights(const Settings& job, const std::vector<formats::WantedTensor>& state);

/// Copies the job's `weights` into `state`, on whatever device that is. Where they hold only what
/// was trained, the rest must be the model's first values: throws SettingError if it is known not
/// to be, or to become, what they were trained with.
void load_weights(const Settings& job, const sdk::Tensors& state);

/// The same for a model that has been used. False if the weights leave out any of its tensors.
bool load_whole_weights(const Settings& job, const sdk::Tensors& state);

/// The seed to build the job's model from: its own, or that of what its `weights` leave out.
uint64_t seed_of_model(const Settings& job);

/// What a file would record that left out all of `state`, as the job has loaded it.
formats::Omissions describe_start(const Settings& job, const sdk::Tensors& state);

/// Writes those of `weights` that train or have changed since `start`, as save_tensors() does.
void save_trained_tensors(const std::filesystem::path& file, const sdk::Tensors& weights,
                          const sdk::Tensors& parameters, formats::Omissions start,
                          formats::Metadata metadata);

/// Writes safetensors, whole or not at all, making the folder if need be.
void save_tensors(const std::filesystem::path& file, const sdk::Tensors& tensors,
                  const formats::Metadata& metadata = {});

/// `rows` is int64 and contiguous.
void save_predictions(const std::filesystem::path& file, sdk::Tensors outputs,
                      const at::Tensor& rows);

}  // namespace packrun::worker
