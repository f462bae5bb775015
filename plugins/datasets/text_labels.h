// What the datasets that can hold text labels share: the `labels` parameter, and its checks.
#pragma once

#include <c10/util/StringUtil.h>
#include <packrun/settings.h>

#include <algorithm>
#include <optional>
#include <set>

#include "formats/bytes.h"
#include "formats/labels.h"

namespace packrun::datasets {

inline void declare_labels(sdk::Parameters& parameters) {
  parameters.push_back(sdk::optional<std::vector<std::string>>(
      "labels", "the text label of each class, from class 0; else those in the files, sorted"));
  parameters.push_back(
      sdk::optional<int64_t>("classes", "number of classes; else told from y").at_least(2));
}

namespace detail {

inline std::string numbering(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) {
    text += c10::str(i == 0 ? "" : ", ", formats::quoted_text(names[i]), " = ", i);
  }
  return names.size() > kMostShown ? text + ", ..." : text;
}

inline void renumber(formats::NumberedLabels& labels, const std::vector<std::string>& stated) {
  if (std::set(stated.begin(), stated.end()).size() != stated.size()) {
    throw sdk::ParameterError("labels", "'labels' lists a label twice");
  }
  std::vector<int64_t> new_numbers;
  for (const std::string& name : labels.names) {
    const auto found = std::ranges::find(stated, name);
    if (found == stated.end()) {
      throw sdk::ParameterError("labels", "the data has the label " + formats::quoted_text(name) +
                                              ", which 'labels' does not list");
    }
    new_numbers.push_back(found - stated.begin());
  }
  for (std::vector<int64_t>& split : labels.splits) {
    std::ranges::transform(split, split.begin(), [&](int64_t old) { return new_numbers[old]; });
  }
  labels.names = stated;
}

}  // namespace detail

/// Applies `labels` to numbers that came from the files alone, where a class that a file lacks
/// shifts all that follow it. `training` is the place of `train` in `labels.splits`, if it is
/// there.
inline void settle_labels(const sdk::Settings& settings, formats::NumberedLabels& labels,
                          std::optional<size_t> training) {
  const bool is_stated = settings.has("labels");
  if (labels.names.empty()) {
    if (is_stated) {
      throw sdk::ParameterError("labels", "'labels' is for text labels, and 'y' holds none");
    }
    return;
  }
  if (is_stated) {
    detail::renumber(labels, settings.get<std::vector<std::string>>("labels"));
  }
  if (settings.has("classes") && settings.get<int64_t>("classes") != std::ssize(labels.names)) {
    throw sdk::ParameterError(
        "classes", c10::str("there are ", labels.names.size(), " text labels (",
                            detail::numbering(labels.names),
                            "), and 'classes' cannot say where others would go: list them all in "
                            "'labels' instead, in the model's order"));
  }
  if (is_stated || !training) {
    return;
  }
  const std::set<int64_t> trained(labels.splits[*training].begin(), labels.splits[*training].end());
  for (int64_t number = 0; number < std::ssize(labels.names); ++number) {
    if (!trained.contains(number)) {
      settings.warn("", "the label " + formats::quoted_text(labels.names[number]) +
                            " is not in 'train', and becomes a class of its own");
      return;
    }
  }
}

}  // namespace packrun::datasets
