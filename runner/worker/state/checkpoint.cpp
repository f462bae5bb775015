#include "runner/worker/state/checkpoint.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/full.h>

#include <cmath>

#include "formats/arrays/array_tensor.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/state/shared_memory.h"

namespace packrun::worker {
namespace {

constexpr std::string_view kPredictionsPrefix = "predictions.";
constexpr const char* kPythonState = "python";

void require_same_tensor(const std::string& name, const at::Tensor& saved, const at::Tensor& live) {
  TORCH_CHECK(
      saved.defined() && saved.sizes() == live.sizes() && saved.scalar_type() == live.scalar_type(),
      "its `", name, "` does not fit the job");
}

/// Each of `saved` goes to the tensor of its name, and `saved` then holds all of `live`.
void overwrite(const sdk::Tensors& live, sdk::Tensors& saved, Device& device) {
  run_between_capture_checks(device, [&] {
    const at::NoGradGuard no_gradients;
    for (const auto& [name, values] : saved) {
      // From pageable memory this returns once the bytes are taken.
      live[name].copy_(values, /*non_blocking=*/true);
    }
  });
  saved = live;
}

/// The samples of training, and the size of their batches.
std::string_view training_shape(const CheckpointHeader& header) {
  const std::string_view training = header.batches().substr(0, header.plan.find(';'));
  return training.substr(0, training.rfind(','));
}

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
    } else if (name == kPythonState) {
      saved.python = tensor.clone();
    } else {
      tensors[name] = tensor;
    }
  }
  TORCH_CHECK(tensors.size() == fresh.live.size() &&
                  found.missed_steps.size() == wanted.missed_steps.size(),
              "the job has other tensors");
  for (const auto& [name, live] : fresh.live) {
    require_same_tensor(name, tensors[name], live);
    saved.live.add(name, tensors[name]);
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
        {c10::str(kPredictionsPrefix, name), formats::to_array(joined(pieces))});
  }
  if (snapshot.python.defined()) {
    content.arrays.push_back({kPythonState, formats::to_array(snapshot.python)});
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
  overwrite(fresh.live, saved.live, device);
  return saved;
}

Snapshot load_parents_state(const std::filesystem::path& file, const Snapshot& fresh,
                            const JobPlan& plan, Device& device) {
  Snapshot saved;
  try {
    CheckpointFile content = read_checkpoint_file(file);
    saved.header = std::move(content.header);
    TORCH_CHECK(training_shape(saved.header) == training_shape(fresh.header),
                "it trained on another number of samples, or in other batches");
    std::map<std::string, at::Tensor> tensors;
    for (const auto& [name, array] : content.arrays) {
      tensors[name] = formats::to_tensor(array);
    }
    saved.python = tensors.contains(kPythonState) ? tensors[kPythonState].clone() : saved.python;
    for (const auto& [name, live] : fresh.live) {
      // No split is being scored, and the parent may have kept no best weights.
      if (!name.starts_with("metrics.") && (!name.starts_with("best") || tensors.contains(name))) {
        require_same_tensor(name, tensors[name], live);
        saved.live.add(name, tensors[name]);
      }
    }
  } catch (const std::exception& error) {
    throw std::runtime_error("it cannot go on from its parent's state: " + message_of(error));
  }
  Timeline timeline(plan);
  timeline.continue_from(saved.header.position);
  saved.header.position = timeline.position();
  overwrite(fresh.live, saved.live, device);
  return saved;
}

at::Tensor joined(const std::vector<at::Tensor>& pieces) {
  constexpr double kWholePadding = -100;
  std::vector<int64_t> sizes = pieces.front().sizes().vec();
  sizes.front() = 0;
  for (const at::Tensor& piece : pieces) {
    sizes.front() += piece.size(0);
    for (size_t axis = 1; axis < sizes.size(); ++axis) {
      sizes[axis] = std::max(sizes[axis], piece.size(static_cast<int64_t>(axis)));
    }
  }
  const at::Tensor& first = pieces.front();
  const double padding = first.is_floating_point() ? NAN : first.is_signed() ? kWholePadding : 0;
  const at::Tensor whole = at::full(sizes, padding, first.options());
  int64_t row = 0;
  for (const at::Tensor& piece : pieces) {
    at::Tensor place = whole;
    for (int64_t axis = 0; axis < piece.dim(); ++axis) {
      place = place.narrow(axis, axis == 0 ? row : 0, piece.size(axis));
    }
    place.copy_(piece);
    row += piece.size(0);
  }
  return whole;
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
    stop_sharing(target);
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
