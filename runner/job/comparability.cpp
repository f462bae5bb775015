#include "runner/job/comparability.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "runner/job/setting_views.h"

namespace packrun {
namespace {

constexpr std::string_view kDatasetPrefix = "dataset.";

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_of_loss(std::string_view key) {
  return is_among(key, {"loss", "label_smoothing", "class_weights"}) || key.starts_with("loss.");
}

std::string text_at(const SettingTexts& settings, std::string_view key) {
  const auto found = settings.find(key);
  return found != settings.end() ? found->second : "";
}

/// Such a setting is like one that a job of the first release lacks.
bool is_as_unset(std::string_view key, const std::string& text) {
  return text.empty() || (key == "label_smoothing" && std::strtod(text.c_str(), nullptr) == 0) ||
         (key == "ignore_index" && text == std::to_string(kUsualIgnoredLabel));
}

/// How a job comes by one metric.
struct Measurement {
  std::string_view split;
  std::string_view name;     ///< without the split
  bool is_held_out = false;  ///< `val_fraction` or a fold chooses the samples
  bool has_own_loss = false;
  bool scores_inputs = false;
  bool reads_table = false;

  /// `key` is one of the data set's, without the prefix.
  bool depends_on(std::string_view key) const {
    const std::string_view head = key.substr(0, key.find('.'));
    if (is_among(head, {"train", "val", "test"})) {
      const bool chooses_inputs = reads_table && key.ends_with(".x") && !scores_inputs;
      return head == (is_held_out ? "train" : split) && !chooses_inputs;
    }
    if (is_among(head, {"val_fraction", "folds", "fold", "split_seed", "group", "time"})) {
      return is_held_out;
    }
    if (head == "allow_overlap") {
      return false;
    }
    if (head == "normalize_y") {
      // Built-in losses and metrics are reported in the target's own units.
      return name == "loss" ? has_own_loss : !is_among(name, {"rmse", "mae", "r2"});
    }
    return scores_inputs || !is_among(head, {"normalize", "channels_last", "resize", "crop",
                                             "categorical", "exclude", "context", "target"});
  }
};

}  // namespace

bool affects_a_basis(std::string_view key) {
  return is_of_loss(key) || key == "ignore_index" || key.starts_with(kDatasetPrefix);
}

SettingTexts basis_settings(const Settings& settings) {
  SettingTexts texts{{"loss", settings.get_or<std::string>("loss", "")}};
  for (const char* key : {"label_smoothing", "class_weights", "ignore_index"}) {
    if (const Value* value = settings.find(key)) {
      texts[key] = display_text(*value);
    }
  }
  for (const std::string_view prefix : {kDatasetPrefix, std::string_view("loss.")}) {
    for (const auto& [key, value] : settings.flatten(prefix)) {
      texts[std::string(prefix) + key] = display_text(value);
    }
  }
  return texts;
}

MetricBasis basis_of(const SettingTexts& settings, std::string_view metric) {
  const std::string_view split = metric.substr(0, metric.find('_'));
  if (split == metric || !is_among(split, {"train", "val", "test"})) {
    return {};
  }
  const bool holds_out =
      !text_at(settings, "dataset.fold").empty() ||
      std::strtod(text_at(settings, "dataset.val_fraction").c_str(), nullptr) > 0;
  const Measurement measurement{
      .split = split,
      .name = metric.substr(split.size() + 1),
      .is_held_out = holds_out && split != "test",
      .has_own_loss = text_at(settings, "loss") == "model" || settings.contains("loss.python"),
      .scores_inputs = text_at(settings, "dataset.target") == "input",
      .reads_table = is_among(text_at(settings, "dataset.plugin"), {"csv", "parquet"})};
  MetricBasis basis = settings;
  std::erase_if(basis, [&](const auto& setting) {
    const std::string_view key = setting.first;
    return is_as_unset(key, setting.second) || (is_of_loss(key) && measurement.name != "loss") ||
           (key.starts_with(kDatasetPrefix) &&
            !measurement.depends_on(key.substr(kDatasetPrefix.size())));
  });
  return basis;
}

std::vector<std::string> unlike_keys(const std::vector<MetricBasis>& bases,
                                     const std::set<std::set<size_t>>& groups) {
  std::set<std::string> keys;
  for (const MetricBasis& basis : bases) {
    for (const auto& [key, text] : basis) {
      keys.insert(key);
    }
  }
  std::erase_if(keys, [&](const std::string& key) {
    std::set<std::set<std::string>> ranges;
    for (const std::set<size_t>& group : groups) {
      std::set<std::string> values;
      for (const size_t member : group) {
        values.insert(text_at(bases[member], key));
      }
      ranges.insert(std::move(values));
    }
    return ranges.size() <= 1;
  });
  return {keys.begin(), keys.end()};
}

std::string unlike_remark(const std::vector<std::string>& keys, std::string_view metric) {
  return keys.empty() ? ""
                      : fmt::format("No fair ranking: what {} measures differs with {}.", metric,
                                    fmt::join(keys, ", "));
}

}  // namespace packrun
