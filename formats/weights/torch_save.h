// The two containers that torch.save writes: a zip, and before PyTorch 1.6 a row of pickles.
#pragma once

#include <functional>

#include "formats/weights/pickle.h"
#include "formats/weights/weights.h"

namespace packrun::formats {

/// Whether the file is a zip or a pickle, as any that torch.save writes is.
bool may_be_torch_save(const Bytes& file);

/// Calls `read` with what torch.save was given. Throws FormatError.
void read_saved_object(const Bytes& file, const std::function<void(const pickle::Value&)>& read);

/// As parse_weights().
std::vector<std::optional<Array>> parse_torch_save(const Bytes& file, const Wanted& wanted,
                                                   Checksums checksums);

}  // namespace packrun::formats
