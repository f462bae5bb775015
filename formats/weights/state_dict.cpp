#include "formats/weights/state_dict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "formats/listing.h"
#include "formats/weights/adapters.h"

namespace packrun::formats {
namespace {

// What DataParallel, torch.compile, activation checkpointing and FSDP put into names.
constexpr std::array<std::string_view, 4> kWrappers{
    "module.", "_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module."};

// A module among Lightning's hyper-parameters is only what the model was built from.
constexpr std::string_view kArguments = "hyper_parameters.";

constexpr size_t kMaxPrefixParts = 4;

/// Takes the first part of a dotted name, with its dot. Empty if there is no dot.
std::string_view take_part(std::string_view& name) {
  const std::string_view part = name.substr(0, name.find('.') + 1);
  name.remove_prefix(part.size());
  return part;
}

std::string unwrapped(std::string_view name) {
  std::string kept;
  for (std::string_view part = take_part(name); !part.empty(); part = take_part(name)) {
    if (std::ranges::find(kWrappers, part) == kWrappers.end()) {
      kept += part;
    }
  }
  return kept.append(name);
}

/// What torch.nn.utils.weight_norm called a tensor of its successor, which loads both names: for
/// a.parametrizations.weight.original0, a.weight_g. Any other name stays.
std::string old_weight_norm_name(std::string name) {
  constexpr std::string_view kGroup = "parametrizations.";
  const size_t group = name.rfind(kGroup);
  if (group == std::string::npos || !matches("*.original[01]", name)) {
    return name;
  }
  const char* suffix = name.back() == '0' ? "_g" : "_v";
  name.erase(name.rfind('.'));
  return name.erase(group, kGroup.size()) + suffix;
}

/// What the names of the tensors under `wanted.key` start with.
std::string scope_of(const Wanted& wanted) {
  return wanted.key.empty() || wanted.key == "." ? "" : wanted.key + ".";
}

/// One way to read a file: the tensors of one dictionary whose names start with one prefix.
struct Reading {
  const StateDict* dict = nullptr;
  std::string place;
  bool is_chosen = false;                        ///< `place` is exactly what the job names
  std::map<size_t, const SavedTensor*> matched;  ///< by index in `wanted`
  size_t right_shapes = 0;
  std::vector<const SavedTensor*> extra;
  std::map<std::string, const SavedTensor*> skipped;  ///< by name, without the prefix

  auto rank() const {
    return std::tuple(right_shapes, matched.size(), is_chosen, extra.empty(),
                      !place.starts_with(kArguments), extra.size());
  }
};

/// Adds a reading for no prefix, and for each prefix that matches more names than a shorter one.
void add_readings(const StateDict& dict, const Wanted& wanted,
                  const std::map<std::string, size_t, std::less<>>& index_of, bool unwrap,
                  std::vector<Reading>& readings) {
  std::map<std::string, Reading> by_prefix;
  for (const SavedTensor& tensor : dict.tensors) {
    const std::string name = unwrap ? unwrapped(tensor.name) : tensor.name;
    std::string_view rest = name;
    for (size_t parts = 0; parts <= kMaxPrefixParts; ++parts) {
      Reading& reading = by_prefix[name.substr(0, name.size() - rest.size())];
      const auto found = index_of.find(rest);
      if (matches_any(wanted.skipped, std::string(rest))) {
        reading.skipped.emplace(rest, &tensor);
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
      reading.dict = &dict;
      reading.is_chosen = !wanted.key.empty() && reading.place == scope_of(wanted);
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
      index_of.emplace(unwrap ? unwrapped(name) : name, i);
      index_of.emplace(old_weight_norm_name(unwrap ? unwrapped(name) : name), i);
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
    const auto& [name, shape, tie, is_complex] = wanted[index];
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
  std::vector<std::string> names;
  for (const auto& [name, tensor] : reading.skipped) {
    names.push_back(name);
  }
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

std::vector<std::optional<Array>> load(const Reading& reading,
                                       const std::vector<WantedTensor>& wanted) {
  std::vector<std::optional<Array>> arrays(wanted.size());
  for (const auto& [index, tensor] : reading.matched) {
    const std::string place = "tensor " + quoted_text(tensor->name);
    const Array& array = arrays[index].emplace(at_place(place, tensor->load));
    if (array.type == ElementType::complex64 && !wanted[index].is_complex) {
      throw FormatError(place + ": it is complex, and the model's is real");
    }
  }
  return arrays;
}

/// Reads the data only where the two are apart, and only up to their first difference.
bool have_same_values(const SavedTensor& first, const SavedTensor& second) {
  if (!first.fault.empty() || !second.fault.empty()) {
    return false;
  }
  const Array a = first.load();
  const Array b = second.load();
  if (a.type != b.type || a.shape != b.shape || a.strides != b.strides) {
    return false;
  }
  if (a.data == b.data || std::ranges::count(a.shape, 0) > 0) {
    return true;
  }
  int64_t last = 0;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    last += (a.shape[axis] - 1) * a.strides[axis];
  }
  return std::memcmp(a.data, b.data, static_cast<size_t>(last + 1) * element_size(a.type)) == 0;
}

/// Whether a reading has every tensor, or all but the statistics, which an average may leave out.
bool is_candidate(const Reading& reading, const Reading& best, const Wanted& wanted) {
  return !reading.matched.empty() && reading.right_shapes == reading.matched.size() &&
         !reading.place.starts_with(kArguments) &&
         std::ranges::all_of(best.matched, [&](const auto& match) {
           const std::string& name = wanted.tensors[match.first].name;
           return reading.matched.contains(match.first) || matches("*running_*", name) ||
                  name.ends_with("num_batches_tracked");
         });
}

/// Whether a tensor that is not loaded may be part of what was trained. Outside the model's own
/// dictionary there are also optimizers' states, scores, and networks that only helped to train it.
bool may_be_trained(const StateDict& dict, const SavedTensor& tensor, const Reading& best) {
  const std::string path = "." + dict.place + tensor.name;
  const bool weighs_classes =
      tensor.shape.size() <= 1 &&
      matches_any({"*loss*.weight", "*criterion*.weight", "*.pos_weight", "*.class_weight*"}, path);
  if (weighs_classes || path.ends_with(".n_averaged") || dict.place.starts_with(kArguments)) {
    return false;
  }
  const bool is_other_network =
      matches_any({"model.", "*teacher*", "*discriminator*", "*critic*"}, dict.place);
  return &dict == best.dict ||
         (!is_other_network && matches_any({"*.weight", "*.bias", "*.weight_[ihgv]*"}, path));
}

std::string key_text(const Reading& reading) {
  return reading.place.empty() ? "." : reading.place.substr(0, reading.place.size() - 1);
}

/// Throws if the file holds weights that differ from the best reading's, or that it leaves out.
void require_no_other_weights(const std::vector<StateDict>& dicts,
                              const std::vector<Reading>& readings, const Wanted& wanted) {
  const Reading& best = readings.front();
  std::set<const SavedTensor*> used;
  std::vector<std::string> choices{quoted_text(key_text(best))};
  for (const Reading& reading : readings) {
    const bool is_copy = std::ranges::all_of(reading.matched, [&](const auto& match) {
      const auto same = best.matched.find(match.first);
      return same != best.matched.end() &&
             (same->second == match.second || have_same_values(*same->second, *match.second));
    });
    if (&reading == &best || (is_copy && !reading.matched.empty())) {
      std::ranges::copy(std::views::values(reading.matched), std::inserter(used, used.end()));
      std::ranges::copy(std::views::values(reading.skipped), std::inserter(used, used.end()));
    } else if (const std::string key = quoted_text(key_text(reading));
               is_candidate(reading, best, wanted) && std::ranges::count(choices, key) == 0) {
      choices.push_back(key);
    }
  }
  if (choices.size() > 1) {
    throw FormatError("it holds several sets of weights for the model. Set weights_key to one of " +
                      listing(choices));
  }
  std::vector<std::string> unused;
  for (const StateDict& dict : dicts) {
    for (const SavedTensor& tensor : dict.tensors) {
      if (!used.contains(&tensor) && may_be_trained(dict, tensor, best)) {
        unused.push_back(quoted_text(dict.place + tensor.name));
      }
    }
  }
  if (!unused.empty()) {
    throw FormatError(fmt::format(
        "the weights under {} fit the model, and would leave out {}. If the model is only that "
        "part of the file, set weights_key to {}",
        place_text(best), listing(unused), choices.front()));
  }
}

/// The tensors under `wanted.key`, which may reach into their names.
std::vector<StateDict> narrowed(const std::vector<StateDict>& dicts, const Wanted& wanted) {
  const std::string scope = scope_of(wanted);
  std::vector<StateDict> kept;
  for (const StateDict& dict : dicts) {
    if (dict.place.starts_with(scope)) {
      kept.push_back(dict);
    } else if (scope.starts_with(dict.place)) {
      StateDict part{scope};
      const std::string prefix = scope.substr(dict.place.size());
      for (const SavedTensor& tensor : dict.tensors) {
        const std::string name =
            tensor.name.starts_with(prefix) ? tensor.name : unwrapped(tensor.name);
        if (name.starts_with(prefix)) {
          part.tensors.emplace_back(tensor).name = name.substr(prefix.size());
        }
      }
      if (!part.tensors.empty()) {
        kept.push_back(std::move(part));
      }
    }
  }
  if (kept.empty()) {
    throw FormatError(fmt::format(
        "it has no tensor under {}, which weights_key names. The best fit is under {}",
        quoted_text(wanted.key), quoted_text(key_text(rank_readings(dicts, wanted).front()))));
  }
  return kept;
}

std::vector<std::optional<Array>> fit_all(const std::vector<StateDict>& dicts,
                                          const Wanted& wanted) {
  const std::vector<StateDict> offered = narrowed(dicts, wanted);
  const std::vector<Reading> readings = rank_readings(offered, wanted);
  const Reading& best = readings.front();
  require_fit(best, wanted);
  if (!best.is_chosen) {
    require_no_other_weights(offered, readings, wanted);
  }
  return load(best, wanted.tensors);
}

}  // namespace

std::vector<std::optional<Array>> fit_weights(const std::vector<StateDict>& dicts,
                                              const Wanted& wanted,
                                              std::vector<std::string> names) {
  if (names.empty()) {
    names = names_in_adapter_file(dicts, wanted.tensors);
  }
  if (names.empty()) {
    return fit_all(dicts, wanted);
  }
  Wanted held{{}, wanted.skipped, wanted.key};
  std::vector<size_t> places;
  for (size_t index = 0; index < names.size(); ++index) {
    const WantedTensor& tensor = wanted.tensors[index];
    const bool is_skipped = matches_any(wanted.skipped, tensor.name);
    if (is_skipped && !names[index].empty() && names[index] != tensor.name) {
      held.skipped.push_back(names[index]);
    }
    if (is_skipped || !names[index].empty()) {
      held.tensors.push_back({is_skipped ? tensor.name : names[index], tensor.shape, tensor.tie});
      places.push_back(index);
    }
  }
  std::vector<std::optional<Array>> found = fit_all(dicts, held);
  std::vector<std::optional<Array>> arrays(names.size());
  for (size_t index = 0; index < places.size(); ++index) {
    arrays[places[index]] = std::move(found[index]);
  }
  return arrays;
}

}  // namespace packrun::formats
