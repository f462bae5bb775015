#include "runner/worker/checks/first_weights.h"

#include <algorithm>

#include "formats/weights/name_patterns.h"

namespace packrun::worker {
namespace {

using Start = LearntTensor::Start;

constexpr const char* kOrStateUntrained = "; if that is meant, state `untrained: true`";

bool loads_weights(const Settings& settings) {
  return settings.has("weights") || settings.has("parent");
}

std::vector<LearntTensor> not_loaded(const Settings& settings, std::vector<LearntTensor> tensors) {
  if (loads_weights(settings)) {
    const formats::NamePatterns skipped = settings.texts("weights_skip");
    std::erase_if(tensors, [&](const LearntTensor& tensor) {
      return !std::ranges::all_of(tensor.names, [&](const std::string& name) {
        return formats::matches_any(skipped, name);
      });
    });
  }
  return tensors;
}

bool is_from_file(const std::vector<LearntTensor>& tensors) {
  return std::ranges::count(tensors, Start::fixed, &LearntTensor::start) > 0 &&
         std::ranges::count(tensors, Start::seeded, &LearntTensor::start) == 0;
}

}  // namespace

bool weights_follow_seed(const Settings& settings, const std::vector<LearntTensor>& tensors) {
  return !is_from_file(not_loaded(settings, tensors));
}

void check_untrained(const Settings& settings, const std::vector<LearntTensor>& tensors,
                     bool has_fixed_weights, std::vector<SettingIssue>& findings) {
  if (settings.get_or("untrained", false)) {
    return;
  }
  const bool trains = settings.get<std::string>("task") == "train";
  const bool loads = loads_weights(settings);
  if (!trains && !loads) {
    if (!tensors.empty() && !has_fixed_weights && !is_from_file(tensors)) {
      findings.push_back({true, "task", "this job scores a model that has not been trained",
                          std::string("give it `weights` or `from`") + kOrStateUntrained});
    }
    return;
  }
  for (const LearntTensor& tensor : not_loaded(settings, tensors)) {
    // A random tensor that the model itself freezes is part of its design.
    const bool is_left_out = loads || (tensor.start == Start::seeded && settings.has("trainable"));
    if (is_left_out && !(trains && tensor.is_trained)) {
      const std::string advice = loads ? "train it, or take it out of `weights_skip`"
                                       : "give the job `weights` or `from`, or train it";
      findings.push_back({true, loads ? "weights_skip" : "trainable",
                          "`" + tensor.names.front() + "` is neither loaded nor trained",
                          advice + kOrStateUntrained});
      return;
    }
  }
}

}  // namespace packrun::worker
