#include "runner/worker/data/statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "formats/arrays/array.h"
#include "formats/mapped_file.h"
#include "formats/weights/safetensors.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

using formats::FormatError;
using nlohmann::json;

// Version 1 lacks `trained_on`.
constexpr int kStatisticsVersion = 2;
constexpr std::array<std::string_view, 3> kTargetKinds{"classes", "values", "input"};

template <typename Part>
void write_scale(const Part& part, json& object) {
  if (!part.mean.empty()) {
    object["mean"] = part.mean;
    object["std"] = part.deviation;
  }
}

json input_json(const InputStatistics& input) {
  json object{{"shape", input.shape}, {"bytes", input.holds_bytes}, {"divisor", input.divisor}};
  if (input.ids > 0) {
    object["ids"] = input.ids;
  }
  for (const Column& column : input.columns) {
    object["columns"].push_back(column.is_categorical
                                    ? json{{"name", column.name}, {"categories", column.categories}}
                                    : json{{"name", column.name}, {"mean", column.mean}});
  }
  write_scale(input, object);
  return object;
}

json target_json(const TargetStatistics& target) {
  json object{{"kind", kTargetKinds.at(static_cast<size_t>(target.kind))}, {"shape", target.shape}};
  if (target.classes > 0) {
    object["classes"] = target.classes;
  }
  if (!target.labels.empty()) {
    object["labels"] = target.labels;
  }
  write_scale(target, object);
  return object;
}

json trained_json(const TrainedSamples& trained) {
  json object{{"content", trained.content},       {"files", trained.files},
              {"reading", trained.reading},       {"count", trained.count},
              {"hashes", trained.sketch.hashes},  {"limit", trained.sketch.limit},
              {"repeats", trained.sketch.repeats}};
  if (!trained.holdout.empty()) {
    object["holdout"] = trained.holdout;
    object["held_out"] = trained.held_out;
  }
  return object;
}

void require_sound(bool is_sound, std::string_view member) {
  if (!is_sound) {
    throw FormatError(fmt::format("its statistics are damaged: '{}' cannot be right", member));
  }
}

template <typename Part>
void read_scale(const json& object, Part& part) {
  part.mean = object.value("mean", part.mean);
  part.deviation = object.value("std", part.deviation);
  require_sound(part.mean.size() == part.deviation.size() &&
                    std::ranges::all_of(part.deviation, [](double each) { return each > 0; }),
                "std");
}

InputStatistics read_input_statistics(const json& object) {
  InputStatistics input{.shape = object.at("shape").get<std::vector<int64_t>>(),
                        .holds_bytes = object.at("bytes").get<bool>(),
                        .ids = object.value("ids", int64_t{0}),
                        .divisor = object.at("divisor").get<float>()};
  require_sound(input.divisor > 0, "divisor");
  for (const json& entry : object.value("columns", json::array())) {
    Column& column = input.columns.emplace_back();
    entry.at("name").get_to(column.name);
    column.is_categorical = entry.contains("categories");
    if (column.is_categorical) {
      entry.at("categories").get_to(column.categories);
      require_sound(!column.categories.empty(), "categories");
    } else {
      entry.at("mean").get_to(column.mean);
    }
  }
  read_scale(object, input);
  return input;
}

TargetStatistics read_target_statistics(const json& object) {
  const auto* kind = std::ranges::find(kTargetKinds, object.at("kind").get<std::string>());
  require_sound(kind != kTargetKinds.end(), "kind");
  TargetStatistics target{.kind = static_cast<TargetStatistics::Kind>(kind - kTargetKinds.begin()),
                          .shape = object.at("shape").get<std::vector<int64_t>>(),
                          .classes = object.value("classes", int64_t{0}),
                          .labels = object.value("labels", std::vector<std::string>())};
  read_scale(object, target);
  require_sound(std::ranges::all_of(target.shape, [](int64_t size) { return size > 0; }), "shape");
  require_sound(
      target.kind == TargetStatistics::Kind::classes ? target.classes > 0 : target.classes == 0,
      "classes");
  require_sound(target.labels.empty() || std::ssize(target.labels) == target.classes, "labels");
  require_sound(target.mean.empty() || (target.kind == TargetStatistics::Kind::values &&
                                        target.mean.size() == formats::byte_count(target.shape, 1)),
                "mean");
  return target;
}

TrainedSamples read_trained_samples(const json& object) {
  TrainedSamples trained{
      .content = object.at("content").get<uint64_t>(),
      .files = object.at("files").get<uint64_t>(),
      .reading = object.at("reading").get<uint64_t>(),
      .count = object.at("count").get<int64_t>(),
      .holdout = object.value("holdout", ""),
      .held_out = object.value("held_out", ""),
      .sketch = {object.at("hashes").get<std::vector<uint64_t>>(),
                 object.at("limit").get<uint64_t>(), object.at("repeats").get<double>()}};
  require_sound(trained.count > 0, "count");
  require_sound(std::ranges::is_sorted(trained.sketch.hashes), "hashes");
  require_sound(
      trained.held_out.find_first_not_of("0123456789abcdef") == std::string::npos &&
          trained.holdout.empty() == (trained.held_out.find_first_not_of('0') == std::string::npos),
      "held_out");
  return trained;
}

std::string statistics_in(const std::string& weights) {
  return formats::parse_file(weights, [](const formats::Bytes& file) {
    return formats::is_safetensors(file)
               ? formats::parse_safetensors_metadata(file)[kStatisticsEntry]
               : std::string();
  });
}

}  // namespace

std::string text_of(const Statistics& statistics) {
  json object{{"version", kStatisticsVersion}};
  if (statistics.input) {
    object["input"] = input_json(*statistics.input);
  }
  if (statistics.target) {
    object["target"] = target_json(*statistics.target);
  }
  for (const TrainedSamples& trained : statistics.trained_on) {
    object["trained_on"].push_back(trained_json(trained));
  }
  return object.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

Statistics parse_statistics(std::string_view text) {
  try {
    const json object = json::parse(text);
    if (const json& version = object.at("version"); version != 1 && version != kStatisticsVersion) {
      throw FormatError(fmt::format(
          "its statistics have version {}, and this packrun reads version {}: use a newer packrun",
          version.dump(), kStatisticsVersion));
    }
    Statistics statistics;
    if (object.contains("input")) {
      statistics.input = read_input_statistics(object.at("input"));
    }
    if (object.contains("target")) {
      statistics.target = read_target_statistics(object.at("target"));
    }
    for (const json& entry : object.value("trained_on", json::array())) {
      statistics.trained_on.push_back(read_trained_samples(entry));
    }
    return statistics;
  } catch (const json::exception& error) {
    throw FormatError(fmt::format("its statistics are damaged: {}", error.what()));
  }
}

SavedPreprocessing::SavedPreprocessing(const Settings& settings,
                                       const std::string& parent_statistics) {
  const std::string file = settings.get_or("weights", Path{}).resolved;
  try {
    key = file.empty() ? parent_statistics : statistics_in(file);
    if (!key.empty()) {
      saved = formats::at_place(file, [&] { return parse_statistics(key); });
    }
    // A parent that an earlier version trained has not recorded its samples.
    if (saved.trained_on.empty() && !file.empty() && !parent_statistics.empty()) {
      saved.trained_on = parse_statistics(parent_statistics).trained_on;
      key += parent_statistics;
    }
  } catch (const FormatError& error) {
    throw SettingError("weights", error.what());
  }
  trains = settings.get<std::string>("task") == "train";
  predicts = !trains && settings.get<bool>("save.predictions");
  skips_layers = !settings.get_or("weights_skip", Value::List()).empty();
  // A model may bring weights of its own. They matter if they are scored, or partly frozen.
  is_foreign =
      key.empty() && !settings.has("parent") &&
      (!file.empty() || !trains || (settings.has(kModelFileKey) && settings.has("trainable")));
  if (skips_layers) {
    saved.target.reset();
  }
  const auto split = settings.get_or<std::string>("split", "");
  for (const Split scored : {Split::val, Split::test}) {
    scores[scored] = trains || split == name_of(scored);
  }
  key += fmt::format("{:d}{:d}{:d}{:d}{}", is_foreign, trains, predicts, skips_layers, split);
}

}  // namespace packrun::worker
