#include "tests/unit/simulator/measured_speeds.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "tests/unit/schedulers/h100.h"

namespace packrun::test {
namespace {

struct Measured {
  Profile profile;
  std::map<int, double> gain_by_copies;
  std::map<std::string, double> speed_beside;

  /// What each of that many copies loses. The gain stays level beyond the last measurement.
  double slowdown(int copies) const {
    const auto above = gain_by_copies.upper_bound(copies);
    const auto below = std::prev(above);
    double gain = below->second;
    if (above != gain_by_copies.end()) {
      gain += (above->second - gain) * (copies - below->first) / (above->first - below->first);
    }
    return copies / gain - 1;
  }
};

std::map<std::string, Measured> read_measurements() {
  const auto file = nlohmann::json::parse(
      std::ifstream(PACKRUN_SOURCE_DIR "/tests/unit/schedulers/h100-colocation.json"));
  std::map<std::string, Measured> all;
  for (const auto& entry : file["workloads"].items()) {
    const auto& workload = entry.value();
    Measured& measured = all[entry.key()];
    const auto& rates = workload["steps_per_second_by_copies"];
    const double alone = rates["1"];
    for (const auto& rate : rates.items()) {
      measured.gain_by_copies[std::stoi(rate.key())] = rate.value().get<double>() / alone;
    }
    measured.profile = {.step_seconds = 1 / alone, .setup_seconds = 0.015, .load_seconds = 0.005};
    const auto& kernels = workload["kernels"];
    for (size_t index = 0; index < kernels.size() / workload["steps_per_graph"].get<size_t>();
         ++index) {
      const auto& kernel = kernels[index];
      measured.profile.kernels.push_back({kernel["us"].get<double>() * 1e-6, kernel["blocks"],
                                          kernel["threads"], kernel["regs"], kernel["smem"]});
    }
  }
  for (const auto& pair : file["pairs"].items()) {
    const std::string first = pair.key().substr(0, pair.key().find('+'));
    const std::string second = pair.key().substr(first.size() + 1);
    all.at(first).speed_beside[second] = pair.value()[0];
    all.at(second).speed_beside[first] = pair.value()[1];
  }
  return all;
}

const std::map<std::string, Measured>& measurements() {
  static const std::map<std::string, Measured> kAll = read_measurements();
  return kAll;
}

Profile slowed(Profile profile, double factor) {
  profile.step_seconds *= factor;
  for (KernelRecord& kernel : profile.kernels) {
    kernel.seconds *= factor;
  }
  return profile;
}

}  // namespace

MeasuredSpeeds::MeasuredSpeeds(std::vector<Kind> kinds, const std::vector<OwnedDevice>& devices)
    : kinds_(std::move(kinds)), costs_(devices.size()), profiles_(devices.size()) {
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    const std::optional<GpuSpec>& gpu = devices[device].spec.gpu;
    const double factor = gpu ? 1.0 * h100().multiprocessors / gpu->multiprocessors : 5;
    for (const Kind& kind : kinds_) {
      Profile costs = slowed(measurements().at(kind.workload).profile, factor);
      costs.memory_bytes = kind.memory_bytes;
      costs.fits_lane = kind.fits_lane && gpu;
      profiles_[device].push_back(slowed(costs, kind.profile_factor));
      for (KernelRecord& kernel : profiles_[device].back().kernels) {
        kernel.blocks *= kind.blocks_factor;
      }
      costs_[device].push_back(std::move(costs));
    }
  }
}

const Profile& MeasuredSpeeds::costs(KindIndex kind, DeviceIndex device) const {
  return costs_[device][kind];
}

const Profile& MeasuredSpeeds::profile(KindIndex kind, DeviceIndex device) const {
  return profiles_[device][kind];
}

double MeasuredSpeeds::check_seconds(KindIndex kind, DeviceIndex device) const {
  return 0.05 + 10 * costs(kind, device).step_seconds;
}

std::vector<double> MeasuredSpeeds::speeds(const Mix& mix, DeviceIndex /*device*/) const {
  std::map<std::string, int> copies;
  for (const auto& [kind, count] : mix.entries()) {
    copies[kinds_[kind].workload] += count;
  }
  std::vector<double> speeds;
  for (const auto& entry : mix.entries()) {
    const Kind& kind = kinds_[entry.first];
    const Measured& own = measurements().at(kind.workload);
    double slowdown = 0;
    for (const auto& [workload, count] : copies) {
      // Several neighbours of a kind weigh on it as they do on one more of their own.
      const Measured& other = measurements().at(workload);
      slowdown += workload == kind.workload ? own.slowdown(count)
                                            : (1 / own.speed_beside.at(workload) - 1) *
                                                  other.slowdown(count + 1) / other.slowdown(2);
    }
    speeds.push_back(1 / (1 + kind.slowdown_factor * slowdown));
  }
  return speeds;
}

std::vector<std::string> measured_workloads() {
  std::vector<std::string> names;
  for (const auto& entry : measurements()) {
    names.push_back(entry.first);
  }
  return names;
}

double measured_step_seconds(const std::string& workload) {
  return measurements().at(workload).profile.step_seconds;
}

}  // namespace packrun::test
