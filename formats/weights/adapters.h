// The files that peft saves, whose names leave out the adapter's own.
#pragma once

#include <string>
#include <vector>

#include "formats/weights/state_dict.h"

namespace packrun::formats {

/// For each of the model's tensors its name in the file, or "" if the file need not hold it. It is
/// empty unless the file is of an adapter that the model has.
std::vector<std::string> names_in_adapter_file(const std::vector<StateDict>& dicts,
                                               const std::vector<WantedTensor>& model);

}  // namespace packrun::formats
