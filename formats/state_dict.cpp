#include "formats/state_dict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "formats/listing.h"

namespace packrun::formats {
namespace {

// What DataParallel, torch.compile, activation checkpointing and FSDP put into names.
constexpr std::array<std::string_view, 4> kWrappers{
    "module.", "_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module."};

// What people call the model itself, unlike its moving average or its teacher.
constexpr std::array<std::string_view, 11> kUsualNames{
    "state_dict.", "model.",   "model_state_dict.", "model_state.", "model_weights.", "net.",
    "network.",    "weights.", "params.",           "state.",       "checkpoint."};

constexpr size_t kMaxPrefixParts = 4;

/// Takes the first part of a dotted name, with its dot. Empty if there is no dot.
std::string_view take_part(std::string_view& name) {
  const std::string_view part = name.substr(0, name.find('.') + 1);
  name.remove_prefix(part.size());
  return part;
}

template <size_t Count>
std::string without(const std::array<std::string_view, Count>& parts, std::string_view name) {
  std::string kept;
  for (std::string_view part = take_part(name); !part.empty(); part = take_part(name)) {
    if (std::find(parts.begin(), parts.end(), part) == parts.end()) {
      kept += part;
    }
  }
  return kept.append(name);
}

bool is_usual(std::string_view place) {
  return without(kUsualNames, without(kWrappers, place)).empty();
}

/// One way to read a file: the tensors of one dictionary whose names start with one prefix.
struct Reading {
  std::string place;
  bool has_usual_keys = false;
  bool has_usual_prefix = false;
  std::map<size_t, const SavedTensor*> matched;  ///< by index in `wanted`
  size_t right_shapes = 0;
  std::vector<const SavedTensor*> extra;
  std::vector<std::string> skipped;

  auto rank() const {
    return std::tuple(right_shapes, matched.size(), extra.empty(), has_usual_keys, has_usual_prefix,
                      extra.size());
  }
};

/// Adds a reading for no prefix, and for each prefix that matches more names than a shorter one.
void add_readings(const StateDict& dict, const Wanted& wanted,
                  const std::map<std::string, size_t, std::less<>>& index_of, bool unwrap,
                  std::vector<Reading>& readings) {
  std::map<std::string, Reading> by_prefix;
  for (const SavedTensor& tensor : dict.tensors) {
    const std::string name = unwrap ? without(kWrappers, tensor.name) : tensor.name;
    std::string_view rest = name;
    for (size_t parts = 0; parts <= kMaxPrefixParts; ++parts) {
      Reading& reading = by_prefix[name.substr(0, name.size() - rest.size())];
      const auto found = index_of.find(rest);
      if (matches_any(wanted.skipped, std::string(rest))) {
        reading.skipped.emplace_back(rest);
      } else if (found != index_of.end() &&
                 reading.matched.emplace(found->second, &tensor).second) {
        const bool fits =
            tensor.fault.empty() && tensor.shape == wanted.tensors[found->second].shape;
        reading.right_shapes += fits ? 1 : 0;
      } else {
        reading.extra.push_back(&tensor);
      }
      // A number starts one layer of a sequence, not an attribute that holds a model.
      if (take_part(rest).find_first_not_of("0123456789.") == std::string_view::npos) {
        break;
      }
    }
  }
  by_prefix.try_emplace("");
  // A copy kept inside the model, such as its moving average, must not pass for the model.
  std::vector<const std::string*> kept;  // those of the prefixes so far that lead to this one
  for (auto& [prefix, reading] : by_prefix) {
    while (!kept.empty() && !prefix.starts_with(*kept.back())) {
      kept.pop_back();
    }
    if (kept.empty() || reading.matched.size() > by_prefix.at(*kept.back()).matched.size()) {
      kept.push_back(&prefix);
      reading.place = dict.place + prefix;
      reading.has_usual_keys = is_usual(dict.place);
      reading.has_usual_prefix = is_usual(prefix);
      readings.push_back(reading);
    }
  }
}

/// The best first.
std::vector<Reading> rank_readings(const std::vector<StateDict>& dicts, const Wanted& wanted) {
  std::vector<Reading> readings;
  // Names are tried as they are too, since a model may have its own part called "module".
  for (const bool unwrap : {true, false}) {
    std::map<std::string, size_t, std::less<>> index_of;
    for (size_t i = 0; i < wanted.tensors.size(); ++i) {
      const std::string& name = wanted.tensors[i].name;
      index_of.emplace(unwrap ? without(kWrappers, name) : name, i);
    }
    for (const StateDict& dict : dicts) {
      add_readings(dict, wanted, index_of, unwrap, readings);
    }
  }
  std::stable_sort(readings.begin(), readings.end(),
                   [](const Reading& a, const Reading& b) { return a.rank() > b.rank(); });
  return readings;
}

std::string place_text(const Reading& reading) {
  const std::string_view place = reading.place;
  return place.empty() ? "the top level" : quoted_text(place.substr(0, place.size() - 1));
}

std::vector<std::string> missing_names(const Reading& reading, const Wanted& wanted) {
  std::set<size_t> ties_present;
  for (const auto& match : reading.matched) {
    ties_present.insert(wanted.tensors[match.first].tie);
  }
  std::vector<std::string> missing;
  for (const WantedTensor& tensor : wanted.tensors) {
    if (!ties_present.contains(tensor.tie) && !matches_any(wanted.skipped, tensor.name) &&
        !tensor.name.ends_with("num_batches_tracked")) {
      missing.push_back(quoted_text(tensor.name));
    }
  }
  return missing;
}

/// A change to any other layer's outputs would change the next layer's inputs too.
std::string last_layer_hint(const Reading& reading, const std::vector<WantedTensor>& wanted) {
  std::set<std::tuple<std::string, int64_t, int64_t>> changes;
  for (const auto& [index, saved] : reading.matched) {
    const auto& [name, shape, tie] = wanted[index];
    if (saved->shape == shape) {
      continue;
    }
    if (shape.empty() || saved->shape.size() != shape.size() ||
        !std::equal(shape.begin() + 1, shape.end(), saved->shape.begin() + 1)) {
      return {};
    }
    changes.emplace(name.substr(0, name.rfind('.') + 1), saved->shape[0], shape[0]);
  }
  if (changes.size() != 1) {
    return {};
  }
  const auto& [layer, saved_outputs, model_outputs] = *changes.begin();
  return fmt::format(
      "\n  Only the last layer differs: it has {} outputs in the file and {} in the model. "
      "To train a new one, set weights_skip to {}*. {}",
      saved_outputs, model_outputs, layer,
      saved_outputs == 1
          ? "One logit for two classes goes with `loss: bce`"
          : fmt::format("If the data lacks some of the file's classes, set dataset.classes to {}, "
                        "or list text labels in dataset.labels",
                        saved_outputs));
}

void require_skipped_tensors(const Reading& reading, const Wanted& wanted) {
  std::vector<std::string> names = reading.skipped;
  for (const WantedTensor& tensor : wanted.tensors) {
    names.push_back(tensor.name);
  }
  if (const std::string* idle = find_idle_pattern(wanted.skipped, names)) {
    throw FormatError(fmt::format(
        "{} in weights_skip matches no tensor of the file or of the model, whose parts are {}",
        quoted_text(*idle), listing(top_level_patterns(names))));
  }
}

void require_fit(const Reading& reading, const Wanted& wanted) {
  require_skipped_tensors(reading, wanted);
  const std::vector<std::string> missing = missing_names(reading, wanted);
  std::vector<std::string> extra;
  for (const SavedTensor* tensor : reading.extra) {
    extra.push_back(quoted_text(tensor->name));
  }
  std::vector<std::string> misshapen;
  for (const auto& [index, saved] : reading.matched) {
    if (!saved->fault.empty()) {
      throw FormatError(fmt::format("tensor {}: {}", quoted_text(saved->name), saved->fault));
    }
    if (saved->shape != wanted.tensors[index].shape) {
      misshapen.push_back(fmt::format("{} ({} in the file, {} in the model)",
                                      quoted_text(saved->name), shape_text(saved->shape),
                                      shape_text(wanted.tensors[index].shape)));
    }
  }
  std::string problems;
  const auto report = [&](std::string_view kind, const std::vector<std::string>& items) {
    if (!items.empty()) {
      problems += fmt::format("\n  {} {}: {}", items.size(), kind, listing(items));
    }
  };
  report("missing", missing);
  report("extra", extra);
  report("misshapen", misshapen);
  if (!problems.empty()) {
    throw FormatError(fmt::format(
        "the weights{} do not fit the model{}{}",
        reading.place.empty() ? "" : " under " + place_text(reading), problems,
        missing.empty() && extra.empty() ? last_layer_hint(reading, wanted.tensors) : ""));
  }
}

std::vector<std::optional<Array>> load(const Reading& reading, size_t count) {
  std::vector<std::optional<Array>> arrays(count);
  for (const auto& [index, tensor] : reading.matched) {
    arrays[index] = at_place("tensor " + quoted_text(tensor->name), tensor->load);
  }
  return arrays;
}

bool is_same_view(const std::optional<Array>& a, const std::optional<Array>& b) {
  return a && b ? a->data == b->data && a->strides == b->strides : !a && !b;
}

}  // namespace

std::vector<std::optional<Array>> fit_weights(const std::vector<StateDict>& dicts,
                                              const Wanted& wanted) {
  const std::vector<Reading> readings = rank_readings(dicts, wanted);
  const Reading& best = readings.front();
  require_fit(best, wanted);
  std::vector<std::optional<Array>> arrays = load(best, wanted.tensors.size());
  for (const Reading& rival : readings) {
    if (rival.rank() == best.rank() && rival.matched != best.matched &&
        !std::equal(arrays.begin(), arrays.end(), load(rival, arrays.size()).begin(),
                    is_same_view)) {
      throw FormatError(fmt::format(
          "the weights under {} and under {} fit the model equally well. Save the ones that you "
          "mean in a file of their own",
          place_text(best), place_text(rival)));
    }
  }
  return arrays;
}

}  // namespace packrun::formats
