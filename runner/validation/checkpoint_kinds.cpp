#include "runner/validation/checkpoint_kinds.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "formats/bytes.h"
#include "formats/weights/name_patterns.h"

namespace packrun {
namespace {

using formats::HyperParameters;

std::string recorded_text(const HyperParameters& recorded, const std::string& name) {
  const auto found = recorded.find(name);
  return found == recorded.end() ? "absent" : formats::quoted_text(found->second);
}

std::optional<std::string> first_difference(const HyperParameters& first,
                                            const HyperParameters& second,
                                            const formats::NamePatterns& harmless) {
  HyperParameters different;
  std::ranges::set_symmetric_difference(first, second, std::inserter(different, different.end()));
  for (const auto& [name, text] : different) {
    if (!formats::matches_any(harmless, name)) {
      return name;
    }
  }
  return std::nullopt;
}

/// The model's own parameter, if the checkpoint has one of that name with another value. These
/// are the parameters of built-in models that change no tensor's shape.
std::optional<std::string> contradicted_parameter(const Settings& job,
                                                  const HyperParameters& recorded,
                                                  const formats::NamePatterns& harmless) {
  for (std::string name : {"activation", "heads", "causal"}) {
    const Value* stated = job.find("model." + name);
    const auto found = recorded.find(name);
    if (stated == nullptr || found == recorded.end() || formats::matches_any(harmless, name)) {
      continue;
    }
    // A class may be named in full, as in "torch.nn.ReLU".
    std::string words = " " + found->second + " ";
    std::ranges::transform(words, words.begin(), [](unsigned char letter) {
      return letter == '.' || letter == ',' ? ' ' : std::tolower(letter);
    });
    if (words.find(" " + display_text(*stated) + " ") == std::string::npos) {
      return name;
    }
  }
  return std::nullopt;
}

std::string spelled_model(const Settings& job) {
  std::string text;
  for (const auto& [key, value] : job.flatten("model.")) {
    text += key + "=" + (value.is<Path>() ? value.as<Path>().resolved : canonical_json(value));
  }
  return text;
}

}  // namespace

std::optional<SettingIssue> CheckpointKinds::add(const Settings& job) try {
  const Value* weights = job.find("weights");
  if (weights == nullptr) {
    return std::nullopt;
  }
  const Path& file = weights->as<Path>();
  const std::optional<HyperParameters>& recorded = read(file.resolved);
  if (!recorded) {
    return std::nullopt;
  }
  const formats::NamePatterns harmless = job.texts("ignore_hyper_parameters");
  const auto refusal = [](const std::string& message, const std::string& remedy,
                          const std::string& name) {
    return SettingIssue{
        true, "weights", message,
        fmt::format("{}; or, if `{}` does not change what the model computes, list it "
                    "in `ignore_hyper_parameters`",
                    remedy, name)};
  };
  if (const auto name = contradicted_parameter(job, *recorded, harmless)) {
    return refusal(fmt::format("{} was trained with `{}` {}, and the job's model has another",
                               file.written, *name, recorded_text(*recorded, *name)),
                   "set `model." + *name + "`", *name);
  }
  const auto& [first_file, first] =
      first_by_model_.try_emplace(spelled_model(job), file, &*recorded).first->second;
  if (const auto name = first_difference(*first, *recorded, harmless)) {
    return refusal(fmt::format("one model is given checkpoints whose hyper-parameter `{}` differs: "
                               "it is {} in {} and {} in {}",
                               *name, recorded_text(*first, *name), first_file.written,
                               recorded_text(*recorded, *name), file.written),
                   "give each kind its own `model`, as `sweep.zip` can", *name);
  }
  return std::nullopt;
} catch (const formats::FormatError& error) {
  return SettingIssue{true, "weights", error.what()};
}

const std::optional<HyperParameters>& CheckpointKinds::read(const std::string& file) {
  const auto [entry, is_new] = by_file_.try_emplace(file);
  if (is_new) {
    entry->second = formats::read_hyper_parameters(file);
  }
  return entry->second;
}

}  // namespace packrun
