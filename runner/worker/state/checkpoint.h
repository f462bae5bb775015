// A job's whole state, to and from a file. Saving and loading are for a helper thread.
#pragma once

#include <packrun/tensors.h>

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "runner/worker/device/device.h"
#include "runner/worker/state/checkpoint_file.h"

namespace packrun::worker {

/// On the host, by output: a piece for each batch.
using Predictions = std::map<std::string, std::vector<at::Tensor>>;

struct Snapshot {
  CheckpointHeader header;
  sdk::Tensors live;  ///< not copies, but the tensors that the job's steps change
  Predictions predictions;
  at::Tensor python;  ///< the bytes of PythonCourse::save(), if the job has one
};

/// It waits for any of `live` that is not on the host.
void save_checkpoint(const std::filesystem::path& file, const Snapshot& snapshot);

/// Overwrites the live tensors of a job that has not begun, and returns the rest of its state.
/// If the file is not wholly fit for that, it changes nothing and returns the reason.
std::variant<Snapshot, std::string> load_checkpoint(const std::filesystem::path& file,
                                                    const Snapshot& fresh, Device& device);

/// The same for the state that a parent's training ended in, which becomes that of `plan` at the
/// same batch. It throws if the file does not fit.
Snapshot load_parents_state(const std::filesystem::path& file, const Snapshot& fresh,
                            const JobPlan& plan, Device& device);

/// Pieces of unlike shapes are padded with NaN, or -100.
at::Tensor joined(const std::vector<at::Tensor>& pieces);

int64_t bytes_of(const sdk::Tensors& tensors);

/// A model's constant may be an expanded view, which cannot be written and cannot have changed.
bool is_writable(const at::Tensor& tensor);
void copy_if_writable(const at::Tensor& target, const at::Tensor& source);

/// On a GPU the copy is only queued.
at::Tensor copy_to_host(const at::Tensor& tensor);

/// A sum of its bits, on its device.
at::Tensor checksum(const at::Tensor& tensor);

}  // namespace packrun::worker
