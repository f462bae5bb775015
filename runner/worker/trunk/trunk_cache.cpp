#include "runner/worker/trunk/trunk_cache.h"

#include <algorithm>

#include "runner/job/sharing_keys.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/trunk/trunk.h"

namespace packrun::worker {
namespace {

// A study takes two more copies of the model, which the scheduler does not count.
constexpr int64_t kMostModelInFeatureLimits = 2;
constexpr int64_t kMostModelBytesOnCpu = int64_t{2} << 30;
constexpr size_t kMostUnusedTrunks = 16;

bool may_gain(const Settings& settings, const JobPlan& plan, const DataDescription& data,
              const PluginModel& model, const Device& device) {
  if (!plan.may_fuse || !plan.has(Phase::training) || model.is_lightning() ||
      settings.get_or<int64_t>("gpus", 1) > 1 ||
      std::ranges::any_of(kSplits, [&](Split split) { return data.loaders[split].streams; })) {
    return false;
  }
  int64_t frozen_bytes = 0;
  for (const sdk::NamedTensor& parameter : model.parameters()) {
    frozen_bytes += is_plain(parameter.tensor) ? bytes_of({parameter}) : 0;
  }
  const bool is_gpu = device.memory_bytes() > 0;
  return frozen_bytes > 0 && std::ranges::all_of(model.whole_state(), &at::Tensor::has_storage) &&
         model.state_bytes() <= (is_gpu ? kMostModelInFeatureLimits * most_feature_bytes(device)
                                        : kMostModelBytesOnCpu) &&
         (may_keep_features(plan, data, Phase::training) ||
          ((is_gpu || may_share_passes(plan, data)) && frozen_bytes >= kLeastSharedBytes));
}

/// All but the data and the frozen values that a study can depend on.
std::string study_key(const Settings& settings, const JobPlan& plan, const DataDescription& data,
                      const PluginModel& model) {
  const Arithmetic& arithmetic = plan.arithmetic;
  std::string key = c10::str(
      model_key(settings), features_key(plan, data), ";", plan.loss, ";",
      static_cast<int>(arithmetic.precision), arithmetic.deterministic, arithmetic.threads,
      plan.method(), model.python() != nullptr ? ";" + model.python()->hyper_parameters : "");
  for (const std::string& pattern : settings.texts("trainable")) {
    key += ";" + pattern;
  }
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    key += phase ? c10::str(";", phase->order.batch_size, ",", phase->last_batch_size()) : ";";
  }
  return key;
}

/// From one seed, so that what is found does not depend on which job came first. Nothing if that
/// seed gives the model other tensors.
std::optional<PluginModel> make_twin(const Settings& settings, JobPlan plan,
                                     const DataDescription& data,
                                     const std::vector<at::Tensor>& state, at::Device device) {
  plan.seed = 0;
  PluginModel twin(settings, plan, data);
  twin.move_to(device);
  const std::vector<at::Tensor> own = twin.whole_state();
  if (!std::ranges::equal(own, state, [](const at::Tensor& one, const at::Tensor& other) {
        return one.has_storage() && layout_of(one) == layout_of(other) &&
               is_plain(one) == is_plain(other);
      })) {
    return std::nullopt;
  }
  for (size_t place = 0; place < own.size(); ++place) {
    if (is_plain(own[place])) {
      copy_if_writable(own[place], state[place]);
    }
  }
  return twin;
}

}  // namespace

std::string features_key(const JobPlan& plan, const DataDescription& data) {
  std::string key =
      may_share_passes(plan, data) ? c10::str(";passes of ", rounded_length(plan)) : "";
  for (const Phase phase : kPhases) {
    if (may_keep_features(plan, data, phase)) {
      key += c10::str(";features of ", plan.at(phase).order.samples);
    }
  }
  return key;
}

TrunkCache::TrunkCache() : memory_(std::make_shared<SharedMemory>()) {}

std::shared_ptr<Trunk> TrunkCache::find(const Settings& settings, const JobPlan& plan,
                                        const std::shared_ptr<const PlacedData>& data,
                                        const PluginModel& model, Device& device,
                                        std::optional<PythonTurn>& turn) {
  const DataDescription& description = data->host->description();
  std::shared_ptr<Trunk> trunk;
  if (may_gain(settings, plan, description, model, device)) {
    device.run_aside([&] {
      const std::vector<at::Tensor> state = model.whole_state();
      std::string key = study_key(settings, plan, description, model);
      turn.reset();
      std::vector<std::string> digests;
      for (const at::Tensor& tensor : state) {
        key += ";" + digests.emplace_back(is_plain(tensor) ? digest_of(tensor) : "");
      }
      const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
        return entry.key == key && entry.data.lock() == data;
      });
      if (known != entries_.end()) {
        entries_.splice(entries_.begin(), entries_, known);
        trunk = known->trunk;
        return;
      }
      turn.emplace();
      if (auto twin = make_twin(settings, plan, description, state, device.id())) {
        trunk = std::make_shared<Trunk>(std::move(*twin), std::move(digests), memory_);
        entries_.push_front({std::move(key), data, trunk});
      }
    });
  }
  trim_unused(most_feature_bytes(device));
  return trunk;
}

void TrunkCache::trim_unused(int64_t most_bytes) {
  int64_t bytes = 0;
  size_t count = 0;
  entries_.remove_if([&](const Entry& entry) {
    if (entry.trunk.use_count() > 1) {
      return false;
    }
    bytes += entry.trunk->held_bytes();
    return entry.data.expired() || ++count > kMostUnusedTrunks || bytes > most_bytes;
  });
}

}  // namespace packrun::worker
