#include "runner/worker/state/weights.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "formats/arrays/array_tensor.h"
#include "formats/weights/prediction_rows.h"
#include "formats/weights/safetensors.h"
#include "runner/support/files.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/state/checkpoint.h"

namespace packrun::worker {
namespace {

using Arrays = std::vector<std::optional<formats::Array>>;

formats::WeightsSource source_of(const Settings& job) {
  return {job.get<Path>("weights").resolved, job.get_or<std::string>("weights_key", ""),
          job.texts("weights_skip")};
}

template <typename Read>
auto blaming_weights(const Read& read) {
  try {
    return read();
  } catch (const formats::FormatError& error) {
    throw SettingError("weights", error.what());
  }
}

Arrays read_fitting(const formats::WeightsSource& source,
                    const std::vector<formats::WantedTensor>& state, formats::Checksums checksums) {
  return blaming_weights([&] {
    return formats::read_weights(source.path, {state, source.skipped, source.key}, checksums);
  });
}

std::optional<formats::Omissions> omissions_in(const std::filesystem::path& file) {
  return blaming_weights([&] { return formats::read_omissions(file); });
}

void copy_arrays(const Arrays& arrays, const sdk::Tensors& state) {
  const at::NoGradGuard no_gradients;
  auto array = arrays.begin();
  for (const sdk::NamedTensor& item : state) {
    if (const std::optional<formats::Array>& values = *array++) {
      // From pageable memory this returns once the bytes are taken, so the file can be unmapped.
      item.tensor.copy_(formats::to_tensor(*values), /*non_blocking=*/true);
    }
  }
}

/// The first tensor that is left out, and is not as it was in training; or null.
const std::string* find_other_start(const formats::Omissions& omissions, const sdk::Tensors& state,
                                    const formats::NamePatterns& skipped) {
  for (const auto& [name, tensor] : state) {
    const auto omitted = omissions.checksums.find(name);
    if (omitted != omissions.checksums.end() && !formats::matches_any(skipped, name) &&
        checksum(tensor).item<int32_t>() != omitted->second) {
      return &name;
    }
  }
  return nullptr;
}

/// A file that leaves tensors out comes over the weights that its job started from, if need be.
void load_source(const formats::WeightsSource& source, const sdk::Tensors& state, int depth) {
  constexpr int kMostBases = 100;  // a file may have been copied over its own
  const Arrays arrays = read_fitting(source, wanted_tensors(state), formats::Checksums::verify);
  if (std::optional<formats::Omissions> omissions = omissions_in(source.path)) {
    formats::WeightsSource& base = omissions->base;
    if (find_other_start(*omissions, state, source.skipped) != nullptr &&
        std::filesystem::exists(base.path) && depth < kMostBases) {
      std::ranges::copy(source.skipped, std::back_inserter(base.skipped));
      load_source(base, state, depth + 1);
    }
    if (const std::string* name = find_other_start(*omissions, state, source.skipped)) {
      throw SettingError(
          "weights",
          c10::str(source.path.string(), " holds only what was trained, and the model's `", *name,
                   "` is not the one that it was trained with",
                   base.path.empty()
                       ? ": build the model as it was built then"
                       : ": " + base.path.string() + ", which had that, is gone or has changed"));
    }
  }
  copy_arrays(arrays, state);
}

}  // namespace

std::vector<formats::WantedTensor> wanted_tensors(const sdk::Tensors& state) {
  std::vector<formats::WantedTensor> wanted;
  for (const auto& [name, tensor] : state) {
    wanted.push_back({name, tensor.sizes().vec(),
                      reinterpret_cast<size_t>(tensor.unsafeGetTensorImpl()), tensor.is_complex()});
  }
  return wanted;
}

void check_weights(const Settings& job, const std::vector<formats::WantedTensor>& state) {
  read_fitting(source_of(job), state, formats::Checksums::skip);
}

void load_weights(const Settings& job, const sdk::Tensors& state) {
  load_source(source_of(job), state, 0);
}

bool load_whole_weights(const Settings& job, const sdk::Tensors& state) {
  const std::vector<formats::WantedTensor> wanted = wanted_tensors(state);
  const Arrays arrays = read_fitting(source_of(job), wanted, formats::Checksums::verify);
  std::set<size_t> loaded;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (arrays[index] || wanted[index].name.ends_with("num_batches_tracked")) {
      loaded.insert(wanted[index].tie);
    }
  }
  if (!std::ranges::all_of(wanted, [&](const auto& each) { return loaded.contains(each.tie); })) {
    return false;
  }
  copy_arrays(arrays, state);
  return true;
}

uint64_t seed_of_model(const Settings& job) {
  // What `weights_skip` leaves out must follow the job's own.
  const auto omissions = job.has("weights") && job.texts("weights_skip").empty()
                             ? omissions_in(source_of(job).path)
                             : std::nullopt;
  return omissions ? omissions->seed : static_cast<uint64_t>(job.get<int64_t>("seed"));
}

formats::Omissions describe_start(const Settings& job, const sdk::Tensors& state) {
  formats::Omissions start{.seed = seed_of_model(job)};
  if (job.has("weights")) {
    start.base = source_of(job);
  }
  for (const auto& [name, tensor] : state) {
    start.checksums[name] = checksum(tensor).item<int32_t>();
  }
  return start;
}

void save_trained_tensors(const std::filesystem::path& file, const sdk::Tensors& weights,
                          const sdk::Tensors& parameters, formats::Omissions start,
                          formats::Metadata metadata) {
  sdk::Tensors trained;
  for (const auto& [name, tensor] : weights) {
    const at::Tensor* parameter = parameters.find(name);
    if ((parameter != nullptr && parameter->requires_grad()) ||
        checksum(tensor).item<int32_t>() != start.checksums.at(name)) {
      trained.add(name, tensor);
      start.checksums.erase(name);
    }
  }
  metadata.merge(formats::metadata_for(start, file));
  save_tensors(file, trained, metadata);
}

void save_predictions(const std::filesystem::path& file, sdk::Tensors outputs,
                      const at::Tensor& rows) {
  constexpr size_t kMostTextBytes = size_t{32} << 20;
  formats::Metadata metadata{
      {formats::kPredictionRows,
       formats::text_of_rows({rows.const_data_ptr<int64_t>(), static_cast<size_t>(rows.numel())})}};
  if (metadata.begin()->second.size() > kMostTextBytes) {
    metadata.clear();
    outputs.add(formats::kPredictionRows, rows);
  }
  save_tensors(file, outputs, metadata);
}

void save_tensors(const std::filesystem::path& file, const sdk::Tensors& tensors,
                  const formats::Metadata& metadata) {
  std::vector<formats::NamedArray> arrays;
  for (const auto& [name, tensor] : tensors) {
    arrays.push_back({name, formats::to_array(tensor)});
  }
  std::filesystem::create_directories(file.parent_path());
  replace_file(file, [&](const std::filesystem::path& temporary) {
    formats::write_safetensors(temporary, arrays, metadata);
  });
}

}  // namespace packrun::worker
