// What the datasets that read a file or folder for each split have in common.
#pragma once

#include <packrun/dataset.h>

#include <array>

#include "formats/bytes.h"

namespace packrun::datasets {

inline constexpr std::array kSplits{"train", "val", "test"};

/// Returns `read()`, and has a FormatError shown at the parameter's line.
template <typename Read>
auto blaming(const std::string& parameter, const Read& read) {
  try {
    return read();
  } catch (const formats::FormatError& error) {
    throw sdk::ParameterError(parameter, error.what());
  }
}

/// The `indices` of Dataset::read().
inline std::vector<int64_t> samples_of(const at::Tensor& indices) {
  const at::Tensor contiguous = indices.contiguous();
  const auto* first = contiguous.const_data_ptr<int64_t>();
  return {first, first + contiguous.numel()};
}

}  // namespace packrun::datasets
