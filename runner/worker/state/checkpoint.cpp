#include "runner/worker/state/checkpoint.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "formats/arrays/array_tensor.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/errors.h"

namespace packrun::worker {
namespace {

constexpr std::string_view kPredictionsPrefix = "predictions.";

/// As a snapshot whose `live` holds the saved values, in the order of `fresh`. Throws unless the
/// file fits.
Snapshot read_fitting(const std::filesystem::path& file, const Snapshot& fresh) {
  CheckpointFile content = read_checkpoint_file(file);
  Snapshot saved{std::move(content.header)};
  const CheckpointHeader& found = saved.header;
  const CheckpointHeader& wanted = fresh.header;
  TORCH_CHECK(found.job_id == wanted.job_id, "it is of the job ", found.job_id);
  TORCH_CHECK(found.inputs == wanted.inputs, "a plugin, data or weights file has changed since");
  TORCH_CHECK(found.batches() == wanted.batches(),
              "the job's data has another size, or `save` differs");

  std::map<std::string, at::Tensor> tensors;
  for (const auto& [name, array] : content.arrays) {
    const at::Tensor tensor = formats::to_tensor(array);
    if (name.starts_with(kPredictionsPrefix)) {
      saved.predictions[name.substr(kPredictionsPrefix.size())] = {tensor.clone()};
    } else {
      tensors[name] = tensor;
    }
  }
  TORCH_CHECK(tensors.size() == fresh.live.size() &&
                  found.missed_steps.size() == wanted.missed_steps.size(),
              "the job has other tensors");
  for (const auto& [name, live] : fresh.live) {
    const at::Tensor& tensor = tensors[name];
    TORCH_CHECK(tensor.defined() && tensor.sizes() == live.sizes() &&
                    tensor.scalar_type() == live.scalar_type(),
                "its `", name, "` does not fit the job");
    saved.live.add(name, tensor);
  }
  return saved;
}

}  // namespace

void save_checkpoint(const std::filesystem::path& file, const Snapshot& snapshot) {
  CheckpointFile content{snapshot.header};
  for (const auto& [name, tensor] : snapshot.live) {
    content.arrays.push_back({name, formats::to_array(tensor)});
  }
  for (const auto& [name, pieces] : snapshot.predictions) {
    content.arrays.push_back(
        {c10::str(kPredictionsPrefix, name), formats::to_array(at::cat(pieces))});
  }
  write_checkpoint_file(file, std::move(content));
}

std::variant<Snapshot, std::string> load_checkpoint(const std::filesystem::path& file,
                                                    const Snapshot& fresh, Device& device) {
  Snapshot saved;
  try {
    saved = read_fitting(file, fresh);
  } catch (const std::exception& error) {
    return message_of(error);
  }
  run_between_capture_checks(device, [&] {
    const at::NoGradGuard no_gradients;
    auto values = saved.live.begin();
    for (const sdk::NamedTensor& live : fresh.live) {
      // From pageable memory this returns once the bytes are taken.
      live.tensor.copy_((values++)->tensor, /*non_blocking=*/true);
    }
  });
  saved.live = fresh.live;
  return saved;
}

int64_t bytes_of(const sdk::Tensors& tensors) {
  int64_t bytes = 0;
  for (const sdk::NamedTensor& item : tensors) {
    bytes += item.tensor.numel() * item.tensor.element_size();
  }
  return bytes;
}

bool is_writable(const at::Tensor& tensor) {
  return at::has_internal_overlap(tensor) != at::MemOverlap::Yes;
}

void copy_if_writable(const at::Tensor& target, const at::Tensor& source) {
  if (is_writable(target)) {
    const at::NoGradGuard no_gradients;
    target.copy_(source);
  }
}

at::Tensor copy_to_host(const at::Tensor& tensor) {
  return tensor.detach().to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/true, /*copy=*/true);
}

at::Tensor checksum(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().contiguous().flatten();
  return flat.view(flat.element_size() % 4 == 0 ? at::kInt : at::kByte).sum(at::kInt);
}

}  // namespace packrun::worker
