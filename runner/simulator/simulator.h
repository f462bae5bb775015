// Devices and workers in virtual time, under the same coordinator and scheduler as real ones.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runner/cluster/cluster.h"
#include "runner/coordinator/workload.h"
#include "schedulers/cost/estimates.h"

namespace packrun {

/// How jobs behave in a simulation.
class SpeedModel {
 public:
  virtual ~SpeedModel() = default;

  /// What the kind truly costs there.
  virtual const Profile& costs(KindIndex kind, DeviceIndex device) const = 0;
  /// What its capture check reports.
  virtual const Profile& profile(KindIndex kind, DeviceIndex device) const {
    return costs(kind, device);
  }
  virtual double check_seconds(KindIndex kind, DeviceIndex device) const = 0;
  /// Of one job of each entry, on a GPU, over its speed alone.
  virtual std::vector<double> speeds(const Mix& mix, DeviceIndex device) const = 0;
  virtual bool can_keep_state(KindIndex /*kind*/) const { return true; }
};

struct SimulatorOptions {
  /// Each rank's first worker is ready at time 0, and any other takes this long to start.
  double worker_start_seconds = kWorkerStartSeconds;
  /// Between the reports of a GPU's jobs; with none, no speed is ever measured.
  std::optional<double> progress_seconds;
};

/// A GPU's worker loads one job at a time on a helper thread, and sets up one at a time on the
/// driving thread. A capture check pauses the other jobs, and a set-up does once their queues run
/// dry.
class Simulator final : public Cluster {
 public:
  struct Outcome {
    DeviceIndex device = 0;  ///< where it ended
    double end_seconds = 0;
    int max_co_runners = 0;
  };

  /// The first two must outlive it.
  Simulator(const Workload& workload, const SpeedModel& speed_model, SimulatorOptions options = {});

  void deliver(int rank, const Message& order) override;
  /// Skips ahead to the next news. Throws std::logic_error if there will never be any.
  std::vector<Envelope> poll(std::chrono::microseconds timeout) override;
  double now() const override { return now_; }

  const Outcome& outcome_of(JobIndex job) const { return jobs_[job].outcome; }

 private:
  struct Lane {
    JobIndex job = 0;
    KindIndex kind = 0;
    const Profile* costs = nullptr;
    double whole_seconds = 0;  ///< alone
    double seconds_left = 0;
    double speed = 0;  ///< 0 until it is set up
    double ready_at = 0;
    double check_seconds = 0;
    bool is_running = false;
    bool is_steady = false;
    bool is_probe = false;
    bool wants_profile = false;
    bool own_process = false;

    double fraction_done() const;
  };

  struct Device {
    std::vector<Lane> lanes;
    double as_of = 0;
    std::optional<double> next_event;
    double next_progress = 0;
    bool has_shared_worker = false;
    int own_workers = 0;
    double loader_free_at = 0;
    double driver_free_at = 0;
    std::optional<std::pair<JobIndex, double>> preloaded;  ///< and when it is in
    std::set<size_t> datasets;
    std::set<KindIndex> checked_kinds;
  };

  struct JobEntry {
    Outcome outcome;
    double saved_fraction = 0;
  };

  void start(DeviceIndex index, const StartJob& order);
  void stop(JobIndex job);
  double seconds_to_launch(DeviceIndex index);
  /// When the shared worker will have the job's model and data.
  double load(DeviceIndex index, JobIndex job);
  void advance(DeviceIndex index);
  void handle_events(DeviceIndex index);
  void finish_set_up(DeviceIndex index, Lane& lane);
  void reschedule(DeviceIndex index);
  void tell(DeviceIndex index, Message message);

  const Workload* workload_;
  const SpeedModel* speed_model_;
  SimulatorOptions options_;
  std::vector<Device> devices_;
  std::map<std::pair<int, int>, DeviceIndex> by_rank_and_gpu_;
  std::vector<JobEntry> jobs_;
  std::set<int> ranks_without_spare_;
  std::set<std::pair<double, DeviceIndex>> events_;
  std::set<DeviceIndex> disturbed_;
  std::vector<Envelope> news_;
  double now_ = 0;
};

}  // namespace packrun
