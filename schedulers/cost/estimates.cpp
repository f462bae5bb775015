#include "schedulers/cost/estimates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace packrun {
namespace {

constexpr size_t kMostRememberedMixes = 20000;
// A smaller predicted gain is lost in noise, and could not be scaled to a measured one.
constexpr double kLeastScaledGain = 1.05;
constexpr double kStepTolerance = 0.05;
constexpr double kLeastDemand = 0.25;
constexpr int kDemandHalvings = 8;

std::vector<KindIndex> kinds_in(const Mix& mix) {
  const auto kinds = std::views::keys(mix.entries());
  return {kinds.begin(), kinds.end()};
}

JobCost with_demand(JobCost cost, double demand) {
  if (cost.fits_lane) {
    for (double* need : {&cost.hold, &cost.load, &cost.delay, &cost.memory}) {
      *need *= demand;
    }
  }
  return cost;
}

}  // namespace

void Mix::add(KindIndex kind) {
  const size_t place = place_of(kind);
  if (place == entries_.size() || entries_[place].first != kind) {
    entries_.emplace(entries_.begin() + static_cast<ptrdiff_t>(place), kind, 0);
  }
  ++entries_[place].second;
}

size_t Mix::place_of(KindIndex kind) const {
  return std::lower_bound(entries_.begin(), entries_.end(), std::pair(kind, 0)) - entries_.begin();
}

double seconds_to_finish(std::span<const Runner> runners, double queued_seconds) {
  Runner longest{0, 0};
  double work = queued_seconds;
  double gain = 0;
  for (const Runner& runner : runners) {
    work += runner.seconds_left;
    gain += runner.speed;
    longest = runner.seconds_left > longest.seconds_left ? runner : longest;
  }
  if (runners.size() < 2) {
    return work;
  }
  const double others_end = (work - longest.seconds_left) / (gain - longest.speed);
  const double tail = longest.seconds_left - others_end * longest.speed;
  return tail > 0 ? others_end + tail : work / gain;
}

void Estimates::add_kind(KindIndex kind) {
  for (DeviceType& type : types_) {
    type.kinds.resize(std::max(type.kinds.size(), kind + 1));
  }
}

GpuTypeIndex Estimates::type_of(const std::optional<GpuSpec>& gpu) {
  if (!gpu) {
    return kCpuType;
  }
  for (GpuTypeIndex type = kCpuType + 1; type < types_.size(); ++type) {
    if (types_[type].gpu.gpu_type == gpu->gpu_type) {
      return type;
    }
  }
  types_.push_back({*gpu, std::vector<Kind>(kind_count())});
  return types_.size() - 1;
}

bool Estimates::learn(KindIndex kind, GpuTypeIndex type, const Profile& profile) {
  std::optional<Estimate>& estimate = types_[type].kinds[kind].estimate;
  if (estimate) {
    return false;
  }
  estimate = Estimate{.profile = profile, .is_traced = !profile.kernels.empty()};
  estimate->profile.kernels = std::vector<KernelRecord>();
  if (type != kCpuType) {
    estimate->cost = job_cost(profile, types_[type].gpu);
  }
  if (estimate->cost) {
    const std::array copies{Members{&*estimate->cost, max_jobs_}};
    estimate->copies_gain =
        std::max(1.0, max_jobs_ * predicted_speeds(copies, types_[type].gpu).front());
  }
  return true;
}

void Estimates::forget(KindIndex kind, GpuTypeIndex type) {
  types_[type].kinds[kind].estimate.reset();
  types_[type].remembered_speeds.clear();
}

const Estimate* Estimates::find(KindIndex kind, GpuTypeIndex type) const {
  const std::optional<Estimate>& estimate = types_[type].kinds[kind].estimate;
  return estimate ? &*estimate : nullptr;
}

const Estimate* Estimates::reference(KindIndex kind, bool on_gpu) const {
  for (GpuTypeIndex type = 0; type < types_.size(); ++type) {
    if ((type != kCpuType) == on_gpu && find(kind, type) != nullptr) {
      return find(kind, type);
    }
  }
  return nullptr;
}

Estimates::Request Estimates::request(KindIndex kind, GpuTypeIndex type) const {
  return types_[type].kinds[kind].request;
}

void Estimates::set_request(KindIndex kind, GpuTypeIndex type, Request request) {
  types_[type].kinds[kind].request = request;
}

bool Estimates::is_requested(KindIndex kind, bool on_gpu) const {
  for (GpuTypeIndex type = 0; type < types_.size(); ++type) {
    if ((type != kCpuType) == on_gpu && request(kind, type) != Request::none) {
      return true;
    }
  }
  return false;
}

const std::vector<double>* Estimates::modelled_speeds(const DeviceType& type, const Mix& mix) {
  if (const auto found = type.remembered_speeds.find(mix); found != type.remembered_speeds.end()) {
    return &found->second;
  }
  for (const KindIndex kind : std::views::keys(mix.entries())) {
    if (const std::optional<Estimate>& estimate = type.kinds[kind].estimate;
        !estimate || !estimate->cost) {
      return nullptr;
    }
  }
  if (type.remembered_speeds.size() >= kMostRememberedMixes) {
    type.remembered_speeds.clear();
  }
  return &(type.remembered_speeds[mix] = speeds_at(1, type, mix));
}

std::vector<double> Estimates::speeds_at(double demand, const DeviceType& type, const Mix& mix) {
  std::vector<JobCost> costs;
  costs.reserve(mix.entries().size());
  std::vector<Members> members;
  for (const auto& [kind, count] : mix.entries()) {
    costs.push_back(with_demand(type.kinds[kind].estimate.value().cost.value(), demand));
    members.push_back({&costs.back(), count});
  }
  return predicted_speeds(members, type.gpu);
}

std::optional<Prediction> Estimates::predict(GpuTypeIndex index, const Mix& mix) const {
  const auto& entries = mix.entries();
  if (entries.size() == 1 && entries.front().second == 1) {
    return Prediction{{1}, 1};
  }
  const DeviceType& type = types_[index];
  const std::vector<double>* modelled = modelled_speeds(type, mix);
  if (modelled == nullptr) {
    return std::nullopt;
  }
  const auto measured =
      type.corrections.empty() ? type.corrections.end() : type.corrections.find(kinds_in(mix));
  Prediction prediction{.speeds = *modelled, .is_corrected = measured != type.corrections.end()};
  if (prediction.is_corrected && measured->second.demand < 1) {
    prediction.speeds = speeds_at(measured->second.demand, type, mix);
  }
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
    const Measurement& seen = measured->second.measurements[place];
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
  DeviceType& type = types_[index];
  if (modelled_speeds(type, mix) == nullptr) {
    return;
  }
  const auto& entries = mix.entries();
  const auto is_faster_than_at = [&](double demand) {
    const std::vector<double> speeds = speeds_at(demand, type, mix);
    double lead = 0;
    for (size_t place = 0; place < entries.size(); ++place) {
      const double alone = whole_step_seconds(find(entries[place].first, index)->profile);
      lead += entries[place].second * (alone / step_seconds[place] - speeds[place]);
    }
    return lead > 0;
  };
  Correction& correction = type.corrections[kinds_in(mix)] = {};
  double too_little = kLeastDemand;
  for (int halving = 0; halving < kDemandHalvings; ++halving) {
    const double demand = (too_little + correction.demand) / 2;
    (is_faster_than_at(demand) ? correction.demand : too_little) = demand;
  }
  const std::vector<double> speeds = speeds_at(correction.demand, type, mix);
  for (size_t place = 0; place < entries.size(); ++place) {
    const int count = entries[place].second;
    correction.measurements.push_back({step_seconds[place] / count, speeds[place] * count});
  }
}

bool Estimates::correct_alone(KindIndex kind, GpuTypeIndex type, double step_seconds) {
  Profile& profile = types_[type].kinds[kind].estimate.value().profile;
  if (std::abs(whole_step_seconds(profile) / step_seconds - 1) < kStepTolerance) {
    return false;
  }
  profile.step_seconds = step_seconds;
  profile.data_seconds = 0;
  return true;
}

void Estimates::correct_memory(KindIndex kind, GpuTypeIndex type, int64_t bytes) {
  types_[type].kinds[kind].estimate.value().profile.memory_bytes = bytes;
}

}  // namespace packrun
