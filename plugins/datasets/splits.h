// What the datasets that read a file or folder for each split have in common.
#pragma once

#include <packrun/dataset.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "formats/bytes.h"

namespace packrun::datasets {

inline constexpr std::array kSplits{"train", "val", "test"};

// Fields that packrun takes for itself, as docs/reference/plugins.md describes.
inline constexpr const char* kGroupField = "dataset.group";
inline constexpr const char* kTimeField = "dataset.time";
inline constexpr const char* kRowField = "dataset.row";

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

/// `part` is what they name: "column" or "field".
inline void declare_keys(sdk::Parameters& parameters, const std::string& part) {
  parameters.push_back(sdk::optional<std::string>(
      "group", "the " + part + " whose equal values are held out together"));
  parameters.push_back(sdk::optional<std::string>(
      "time", "the " + part + " by which the latest samples are held out"));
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

/// For kRowField. `skipped` has, for each row that is no sample, how many samples come before it.
inline at::Tensor rows_in_source(const at::Tensor& indices, const std::vector<int64_t>& skipped) {
  at::Tensor rows = indices.clone(at::MemoryFormat::Contiguous);
  for (int64_t& row : std::span(rows.data_ptr<int64_t>(), static_cast<size_t>(rows.numel()))) {
    row += std::ranges::upper_bound(skipped, row) - skipped.begin();
  }
  return rows;
}

}  // namespace packrun::datasets
