// Weights files of every kind, and fitting one to a model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/arrays/array.h"
#include "formats/weights/name_patterns.h"

namespace packrun::formats {

/// One tensor of a model's state.
struct WantedTensor {
  std::string name;
  std::vector<int64_t> shape;
  size_t tie = 0;  ///< equal for the names of one tied tensor, and for no others
  bool is_complex = false;
};

/// What is to be loaded from a file.
struct Wanted {
  std::vector<WantedTensor> tensors;
  NamePatterns skipped = {};  ///< whether the model has them, the file, or both
  /// The dotted keys and prefix that the weights are under, or "." for the top level. If it is
  /// empty, the file must hold no other weights.
  std::string key = {};
};

/// Whether to verify the checksums of tensors' data, where a file has them. That reads the data.
enum class Checksums { skip, verify };

/// Reads a safetensors file, a torch.save state dict or a training checkpoint, and returns the
/// array for each of `wanted`. One is absent only where it need not be loaded: a tied tensor that
/// the file holds under another name, a batch norm's num_batches_tracked, one that is skipped, or
/// one that was not trained, in a file of peft's or of `save.only`.
/// The data is mapped, not read. Throws FormatError, listing any missing, extra and misshapen
/// tensors, or the weights that would be left unused.
std::vector<std::optional<Array>> read_weights(const std::filesystem::path& path,
                                               const Wanted& wanted,
                                               Checksums checksums = Checksums::skip);

std::vector<std::optional<Array>> parse_weights(const Bytes& file, const Wanted& wanted,
                                                Checksums checksums = Checksums::skip);

}  // namespace packrun::formats
