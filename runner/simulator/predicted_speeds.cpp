#include "runner/simulator/predicted_speeds.h"

namespace packrun {
namespace {

// A capture check runs about this many steps, and sets the job up both eagerly and as a graph.
constexpr int kCheckSteps = 10;
constexpr int kCheckSetUps = 2;

}  // namespace

PredictedSpeeds::PredictedSpeeds(const Workload& workload) : estimates_(workload.policy.max_jobs) {
  for (const OwnedDevice& device : workload.devices) {
    types_.push_back(estimates_.type_of(device.spec.gpu));
  }
}

void PredictedSpeeds::add(KindIndex kind, DeviceIndex device, const Profile& profile,
                          std::optional<double> check_seconds) {
  estimates_.add_kind(kind);
  estimates_.learn(kind, types_[device], profile);
  known_[{kind, types_[device]}] = {profile,
                                    check_seconds.value_or(kCheckSteps * profile.step_seconds +
                                                           kCheckSetUps * profile.setup_seconds)};
}

const Profile& PredictedSpeeds::costs(KindIndex kind, DeviceIndex device) const {
  return known_.at({kind, types_[device]}).profile;
}

double PredictedSpeeds::check_seconds(KindIndex kind, DeviceIndex device) const {
  return known_.at({kind, types_[device]}).check_seconds;
}

std::vector<double> PredictedSpeeds::speeds(const Mix& mix, DeviceIndex device) const {
  if (std::optional<Prediction> prediction = estimates_.predict(types_[device], mix)) {
    return std::move(prediction->speeds);
  }
  // With no prediction, they are taken to gain nothing.
  int jobs = 0;
  for (const auto& entry : mix.entries()) {
    jobs += entry.second;
  }
  std::vector<double> speeds(mix.entries().size(), 1.0 / jobs);
  return speeds;
}

}  // namespace packrun
