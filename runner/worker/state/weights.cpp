#include "runner/worker/state/weights.h"

#include <ATen/core/grad_mode.h>

#include "formats/arrays/array_tensor.h"
#include "formats/weights/safetensors.h"
#include "runner/support/files.h"
#include "runner/worker/data/statistics.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

auto read_fitting(const Settings& job, const std::vector<formats::WantedTensor>& state,
                  formats::Checksums checksums) {
  const formats::Wanted wanted{state, job.texts("weights_skip"),
                               job.get_or<std::string>("weights_key", "")};
  try {
    return formats::read_weights(job.get<Path>("weights").resolved, wanted, checksums);
  } catch (const formats::FormatError& error) {
    throw SettingError("weights", error.what());
  }
}

}  // namespace

std::vector<formats::WantedTensor> wanted_tensors(const sdk::Tensors& state) {
  std::vector<formats::WantedTensor> wanted;
  for (const auto& [name, tensor] : state) {
    wanted.push_back(
        {name, tensor.sizes().vec(), reinterpret_cast<size_t>(tensor.unsafeGetTensorImpl())});
  }
  return wanted;
}

void check_weights(const Settings& job, const std::vector<formats::WantedTensor>& state) {
  read_fitting(job, state, formats::Checksums::skip);
}

void load_weights(const Settings& job, const sdk::Tensors& state) {
  const auto arrays = read_fitting(job, wanted_tensors(state), formats::Checksums::verify);
  const at::NoGradGuard no_gradients;
  auto array = arrays.begin();
  for (const sdk::NamedTensor& item : state) {
    if (const std::optional<formats::Array>& values = *array++) {
      // From pageable memory this returns once the bytes are taken, so the file can be unmapped.
      item.tensor.copy_(formats::to_tensor(*values), /*non_blocking=*/true);
    }
  }
}

void save_tensors(const std::filesystem::path& file, const sdk::Tensors& tensors,
                  const std::string& statistics) {
  formats::Metadata metadata;
  if (!statistics.empty()) {
    metadata[kStatisticsEntry] = statistics;
  }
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
