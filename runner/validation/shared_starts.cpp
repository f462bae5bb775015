#include "runner/validation/shared_starts.h"

#include <fmt/format.h>

#include "runner/job/job_keys.h"

namespace packrun {
namespace {

bool is_of_model(std::string_view key) {
  return key.starts_with("model.");
}

bool decides_start(std::string_view key) {
  return is_of_model(key) || key.starts_with("weights") || key == "parent";
}

/// All but what tells the repeats of one experiment apart.
bool decides_experiment(std::string_view key) {
  const JobKey* known = find_job_key(key);
  return key != "seed" && key != "dataset.split_seed" && key != "dataset.fold" && key != "after" &&
         (known == nullptr || known->in_id);
}

std::string spell_settings(const Settings& settings, bool (*is_wanted)(std::string_view)) {
  std::string text;
  for (const auto& [key, value] : settings.flatten()) {
    if (is_wanted(key)) {
      text += fmt::format("{}={};", key,
                          value.is<Path>() ? value.as<Path>().resolved : canonical_json(value));
    }
  }
  return text;
}

}  // namespace

std::optional<SettingIssue> SharedStarts::add(const Job& job, const Inspection& inspection) {
  const Settings& settings = job.settings;
  if (inspection.weights_follow_seed || settings.get<std::string>("task") != "train" ||
      settings.get_or("same_start", false)) {
    return std::nullopt;
  }
  const auto seed = settings.get<int64_t>("seed");
  const auto has_other_seed = [&](const std::string& start) {
    return seed_by_start_.try_emplace(start, seed).first->second != seed;
  };
  const bool in_entry = has_other_seed(job.name + '\n' + spell_settings(settings, decides_start));
  if (!has_other_seed(spell_settings(settings, decides_experiment)) && !in_entry) {
    return std::nullopt;
  }
  const bool skips = !settings.texts("weights_skip").empty();
  return SettingIssue{
      true, "seed",
      fmt::format("every seed of `{}` starts from the same weights{}, so their spread would be too "
                  "small",
                  job.name, skips ? ", also in what `weights_skip` leaves out" : ""),
      fmt::format("save a model for each seed, and zip `seed` with {}; or state `same_start: true` "
                  "to vary only shuffling, augmentation and dropout",
                  skips ? "the model's file" : "`weights`")};
}

std::string spell_model(const Settings& settings) {
  return spell_settings(settings, is_of_model);
}

}  // namespace packrun
