#pragma once

#include <map>
#include <string>
#include <vector>

#include "runner/coordinator/coordinator.h"
#include "runner/simulator/simulator.h"
#include "tests/unit/simulator/measured_speeds.h"

namespace packrun::test {

struct Story {
  double seconds = 0;
  std::vector<Simulator::Outcome> outcomes;
  std::vector<double> first_starts;
  std::vector<Decision> decisions;
  int data_loads = 0;  ///< pairs of a device and a data set

  std::vector<Decision> rows(const std::string& action) const;
};

struct Scenario {
  std::vector<Kind> kinds;
  std::vector<DeviceSpec> devices;
  std::vector<JobNeeds> jobs;

  /// Jobs that take `seconds` alone on an H100. Returns the last one's index.
  JobIndex add(size_t kind, int count, double seconds, JobNeeds needs = {.on_gpu = true});

  /// Runs the coordinator on the simulator. After every order and every piece of news it requires
  /// that no memory or core is overbooked, that nothing joins a job that does not share, that no
  /// job runs twice, and that no saved state is lost or taken to another model of GPU; and at the
  /// end that every job has ended once.
  Story run(const std::string& policy = "pack") const;
  double best_fixed_seconds() const;
};

std::vector<DeviceSpec> h100s(size_t count);

}  // namespace packrun::test
