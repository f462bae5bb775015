// What the datasets that can hold text labels share: their parameters, and their checks.
#pragma once

#include <c10/util/StringUtil.h>
#include <packrun/settings.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "formats/arrays/labels.h"
#include "formats/bytes.h"
#include "formats/text/spelling.h"
#include "plugins/datasets/splits.h"

namespace packrun::datasets {

inline void declare_labels(sdk::Parameters& parameters) {
  parameters.push_back(sdk::optional<std::vector<std::string>>(
      "labels", "the text label of each class, from class 0; else those in the files, sorted"));
  parameters.push_back(
      sdk::optional<int64_t>("classes", "number of classes; else told from y").at_least(2));
  parameters.push_back(
      sdk::optional<std::string>("target", "what y holds; with input, it is not read")
          .one_of({"classes", "values", "input"}));
  parameters.push_back(sdk::optional<bool>(
      "ignore_case", "whether labels or categories that differ only in case are the same"));
}

/// Whether the job is an autoencoder, for which nothing about labels matters.
inline bool ignores_labels(const sdk::Settings& settings) {
  return stated<std::string>(settings, "target") == "input";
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

inline void renumber(formats::NumberedLabels& labels, const std::vector<std::string>& listed,
                     bool ignore_case) {
  const auto spelling = ignore_case ? formats::caseless_spelling : formats::canonical_spelling;
  std::map<std::string, int64_t> numbers;
  for (const std::string& name : listed) {
    if (!numbers.emplace(spelling(name), std::ssize(numbers)).second) {
      throw sdk::ParameterError("labels", "'labels' lists a label twice");
    }
  }
  std::vector<int64_t> new_numbers;
  for (const std::string& name : labels.names) {
    const auto found = numbers.find(spelling(name));
    if (found == numbers.end()) {
      std::vector<std::string> both = listed;
      both.push_back(name);
      blaming("labels", [&] { formats::refuse_two_forms(both); });
      throw sdk::ParameterError("labels", "the data has the label " + formats::quoted_text(name) +
                                              ", which 'labels' does not list");
    }
    new_numbers.push_back(found->second);
  }
  for (std::vector<int64_t>& split : labels.splits) {
    std::ranges::transform(split, split.begin(), [&](int64_t old) { return new_numbers[old]; });
  }
  labels.names = listed;
}

inline void join_twins(const sdk::Settings& settings, formats::NumberedLabels& labels) {
  const formats::JoinedNames joined = blaming("", [&] {
    return formats::at_place("the labels", [&] {
      return formats::join_spellings(labels.names, stated<bool>(settings, "ignore_case"));
    });
  });
  if (joined.has_joined) {
    settings.corrects("two spellings of a label were two classes");
  }
  if (joined.names != labels.names) {
    formats::rename_classes(labels, joined.names);
  }
}

/// `trained` are the labels of `train`.
inline void require_classes_in_training(const std::vector<std::string>& names,
                                        const std::vector<int64_t>& trained) {
  if (names.size() == 1) {
    throw sdk::ParameterError(
        "train", "it has only one class, " + formats::quoted_text(names.front()) +
                     ", so every answer would be right: check 'path' and 'y', or list all the "
                     "classes in 'labels'; an autoencoder needs 'target: input'");
  }
  const std::set<int64_t> present(trained.begin(), trained.end());
  for (int64_t number = 0; number < std::ssize(names); ++number) {
    if (!present.contains(number)) {
      throw sdk::ParameterError(
          "train", c10::str("the label ", formats::quoted_text(names[number]),
                            " is not in 'train': correct it, or if it is a class of its own, state "
                            "'classes: ",
                            names.size(), "' or list them all in 'labels'"));
    }
  }
}

}  // namespace detail

/// Refuses a label such as NA, unless `labels` says what the classes are. `remedy` tells how to
/// leave its samples out.
inline void refuse_missing_labels(const sdk::Settings& settings,
                                  const formats::NumberedLabels& labels, std::string_view remedy) {
  const auto found = std::ranges::find_if(labels.names, formats::may_mark_missing_label);
  if (found != labels.names.end() && !settings.has("labels") && !ignores_labels(settings)) {
    throw sdk::ParameterError(
        "", c10::str("the label ", formats::quoted_text(*found),
                     " may mark a missing value: if it is a class, list all the classes in "
                     "'labels'; if not, ",
                     remedy));
  }
}

/// Applies `labels` to numbers that came from the files alone, where a class that a file lacks
/// shifts all that follow it. `training` is the place of `train` in `labels.splits`, if it is
/// there.
inline void settle_labels(const sdk::Settings& settings, formats::NumberedLabels& labels,
                          std::optional<size_t> training) {
  const auto listed = stated<std::vector<std::string>>(settings, "labels");
  if (labels.names.empty() && listed) {
    throw sdk::ParameterError("labels", "'labels' is for text labels, and 'y' holds none");
  }
  if (labels.names.empty() || ignores_labels(settings)) {
    return;
  }
  if (listed) {
    detail::renumber(labels, *listed, stated<bool>(settings, "ignore_case").value_or(false));
  } else {
    detail::join_twins(settings, labels);
  }
  if (settings.has("classes") && settings.get<int64_t>("classes") != std::ssize(labels.names)) {
    throw sdk::ParameterError(
        "classes", c10::str("there are ", labels.names.size(), " text labels (",
                            detail::numbering(labels.names),
                            "), and 'classes' cannot say where others would go: list them all in "
                            "'labels' instead, in the model's order"));
  }
  if (training && !listed && !settings.has("classes")) {
    detail::require_classes_in_training(labels.names, labels.splits[*training]);
  }
}

}  // namespace packrun::datasets
