#include "schedulers/cost/estimates.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace packrun {
namespace {

constexpr size_t kMostRememberedMixes = 20000;
// A smaller predicted gain is lost in noise, and could not be scaled to a measured one.
constexpr double kLeastScaledGain = 1.05;
constexpr double kStepTolerance = 0.05;

std::vector<size_t> kinds_in(const Mix& mix) {
  std::vector<size_t> kinds;
  for (const auto& entry : mix.entries()) {
    kinds.push_back(entry.first);
  }
  return kinds;
}

}  // namespace

void Mix::add(size_t kind) {
  const size_t place = place_of(kind);
  if (place == entries_.size() || entries_[place].first != kind) {
    entries_.emplace(entries_.begin() + static_cast<ptrdiff_t>(place), kind, 0);
  }
  ++entries_[place].second;
}

size_t Mix::place_of(size_t kind) const {
  return std::lower_bound(entries_.begin(), entries_.end(), std::pair(kind, 0)) - entries_.begin();
}

Estimates::Estimates(size_t kinds, int max_jobs)
    : models_{Model{.kinds = std::vector<Kind>(kinds)}}, max_jobs_(max_jobs) {}

GpuTypeIndex Estimates::model_of(const std::optional<GpuSpec>& gpu) {
  if (!gpu) {
    return kCpuModel;
  }
  for (GpuTypeIndex model = kCpuModel + 1; model < models_.size(); ++model) {
    if (models_[model].gpu.model == gpu->model) {
      return model;
    }
  }
  models_.push_back({*gpu, std::vector<Kind>(kind_count())});
  return models_.size() - 1;
}

bool Estimates::learn(size_t kind, GpuTypeIndex model, const Profile& profile) {
  std::optional<Estimate>& estimate = models_[model].kinds[kind].estimate;
  if (estimate) {
    return false;
  }
  estimate = Estimate{.profile = profile, .is_traced = !profile.kernels.empty()};
  estimate->profile.kernels = std::vector<KernelRecord>();
  if (model != kCpuModel) {
    estimate->cost = job_cost(profile, models_[model].gpu);
  }
  if (estimate->cost) {
    const std::array copies{Members{&*estimate->cost, max_jobs_}};
    estimate->copies_gain =
        std::max(1.0, max_jobs_ * predicted_speeds(copies, models_[model].gpu).front());
  }
  return true;
}

const Estimate* Estimates::find(size_t kind, GpuTypeIndex model) const {
  const std::optional<Estimate>& estimate = models_[model].kinds[kind].estimate;
  return estimate ? &*estimate : nullptr;
}

const Estimate* Estimates::reference(size_t kind, bool on_gpu) const {
  for (GpuTypeIndex model = 0; model < models_.size(); ++model) {
    if ((model != kCpuModel) == on_gpu && find(kind, model) != nullptr) {
      return find(kind, model);
    }
  }
  return nullptr;
}

Estimates::Request Estimates::request(size_t kind, GpuTypeIndex model) const {
  return models_[model].kinds[kind].request;
}

void Estimates::set_request(size_t kind, GpuTypeIndex model, Request request) {
  models_[model].kinds[kind].request = request;
}

bool Estimates::is_requested(size_t kind, bool on_gpu) const {
  for (GpuTypeIndex model = 0; model < models_.size(); ++model) {
    if ((model != kCpuModel) == on_gpu && request(kind, model) != Request::none) {
      return true;
    }
  }
  return false;
}

const std::vector<double>* Estimates::modelled_speeds(const Model& model, const Mix& mix) {
  if (const auto found = model.remembered_speeds.find(mix);
      found != model.remembered_speeds.end()) {
    return &found->second;
  }
  std::vector<Members> members;
  for (const auto& [kind, count] : mix.entries()) {
    const std::optional<Estimate>& estimate = model.kinds[kind].estimate;
    if (!estimate || !estimate->cost) {
      return nullptr;
    }
    members.push_back({&*estimate->cost, count});
  }
  if (model.remembered_speeds.size() >= kMostRememberedMixes) {
    model.remembered_speeds.clear();
  }
  return &(model.remembered_speeds[mix] = predicted_speeds(members, model.gpu));
}

std::optional<Prediction> Estimates::predict(GpuTypeIndex index, const Mix& mix) const {
  const auto& entries = mix.entries();
  if (entries.size() == 1 && entries.front().second == 1) {
    return Prediction{{1}, 1};
  }
  const Model& model = models_[index];
  const std::vector<double>* modelled = modelled_speeds(model, mix);
  if (modelled == nullptr) {
    return std::nullopt;
  }
  const auto measured = model.measurements.empty() ? model.measurements.end()
                                                   : model.measurements.find(kinds_in(mix));
  Prediction prediction{.speeds = *modelled, .is_corrected = measured != model.measurements.end()};
  int jobs = 0;
  for (size_t place = 0; place < entries.size(); ++place) {
    const auto& [kind, count] = entries[place];
    jobs += count;
    prediction.gain += count * prediction.speeds[place];
    prediction.is_from_timed_trial =
        prediction.is_from_timed_trial || !find(kind, index)->is_traced;
  }
  if (!prediction.is_corrected) {
    return prediction;
  }
  double gain_seen = 0;
  double gain_expected = 0;
  double weights = 0;
  for (size_t place = 0; place < entries.size(); ++place) {
    const Measurement& seen = measured->second[place];
    const double speed =
        whole_step_seconds(find(entries[place].first, index)->profile) / seen.step_seconds;
    gain_seen += speed;
    gain_expected += seen.predicted_speed;
    prediction.speeds[place] *= speed / seen.predicted_speed;
    weights += entries[place].second * prediction.speeds[place];
  }
  // A power leaves one job at 1, and keeps the order of the gains: a correction that made fewer
  // jobs look better would be measured lower still, and so on down.
  const double power = std::log(gain_seen) / std::log(std::max(gain_expected, kLeastScaledGain));
  prediction.gain =
      std::min<double>(jobs, std::pow(std::max(prediction.gain, kLeastScaledGain), power));
  for (double& speed : prediction.speeds) {
    speed = std::min(1.0, speed * prediction.gain / weights);
  }
  return prediction;
}

void Estimates::correct(GpuTypeIndex index, const Mix& mix, std::span<const double> step_seconds) {
  Model& model = models_[index];
  const std::vector<double>* modelled = modelled_speeds(model, mix);
  if (modelled == nullptr) {
    return;
  }
  std::vector<Measurement>& measurements = model.measurements[kinds_in(mix)];
  measurements.clear();
  for (size_t place = 0; place < step_seconds.size(); ++place) {
    const int count = mix.entries()[place].second;
    measurements.push_back({step_seconds[place] / count, (*modelled)[place] * count});
  }
}

bool Estimates::correct_alone(size_t kind, GpuTypeIndex model, double step_seconds) {
  Profile& profile = models_[model].kinds[kind].estimate.value().profile;
  if (std::abs(whole_step_seconds(profile) / step_seconds - 1) < kStepTolerance) {
    return false;
  }
  profile.step_seconds = step_seconds;
  profile.data_seconds = 0;
  return true;
}

void Estimates::correct_memory(size_t kind, GpuTypeIndex model, int64_t bytes) {
  models_[model].kinds[kind].estimate.value().profile.memory_bytes = bytes;
}

}  // namespace packrun
