// What the datasets that read a file or folder for each split have in common.
#pragma once

#include <packrun/dataset.h>

#include <array>
#include <optional>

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

template <typename T>
std::optional<T> stated(const sdk::Settings& settings, std::string_view name) {
  return settings.has(name) ? std::optional(settings.get<T>(name)) : std::nullopt;
}

inline void declare_encoding(sdk::Parameters& parameters) {
  parameters.push_back(sdk::optional<std::string>(
      "encoding", "of text that has no byte-order mark, as iconv names it; else UTF-8"));
}

/// For formats::to_utf8().
inline std::string encoding_of(const sdk::Settings& settings) {
  return stated<std::string>(settings, "encoding").value_or("");
}

/// The `indices` of Dataset::read().
inline std::vector<int64_t> samples_of(const at::Tensor& indices) {
  const at::Tensor contiguous = indices.contiguous();
  const auto* first = contiguous.const_data_ptr<int64_t>();
  return {first, first + contiguous.numel()};
}

}  // namespace packrun::datasets
