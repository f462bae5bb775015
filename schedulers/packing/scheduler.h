// Decides where and when each job runs. Events go in and actions come out; it has no clock, does
// no I/O and starts no thread. Only a new profile or a retry makes it look at every device.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "schedulers/cost/estimates.h"
#include "schedulers/cost/sharing.h"
#include "schedulers/cost/speed_samples.h"
#include "schedulers/packing/action.h"
#include "schedulers/packing/policy.h"
#include "schedulers/packing/queue.h"
#include "schedulers/packing/restrictions.h"

namespace packrun {

/// What changes for a job that has to start again.
enum class Retry { as_before, in_own_process };

class Scheduler {
 public:
  /// Jobs share a GPU only if they are predicted to beat running in turn by this factor.
  static constexpr double kLeastGain = 1.05;

  Scheduler(Policy policy, std::vector<DeviceSpec> devices);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  /// The job may start from now on. A device of its sort must exist. Indices may come in any order
  /// and with gaps; of jobs that are alike, the lowest goes first.
  void add_job(JobIndex job, const JobNeeds& needs);

  /// The time of the events that follow, in seconds from any fixed moment.
  void on_clock(double now) { now_ = now; }
  /// The profile stands for the job's kind, on every device of that type. It may come from an
  /// earlier run, before anything has started.
  void on_profiled(JobIndex job, DeviceIndex device, const Profile& profile);
  /// After on_profiled, or without it if the probe failed.
  void on_probe_ended(DeviceIndex device);
  void on_progress(JobIndex job, const ProgressReport& report);
  /// Until a job has said this, it is taken to share nothing, as it does while it loads.
  void on_sharing(JobIndex job, const Sharing& sharing);
  /// `is_of_gpu` says that the load is also that of the GPU, since the job started there alone.
  void on_command_measured(JobIndex job, const CommandLoad& load, bool is_of_gpu);
  /// Before on_ended, for a command that has run to its end. Now and then it returns what is worth
  /// keeping of its kind for a later run.
  std::optional<Profile> on_command_done(JobIndex job);
  void on_ended(JobIndex job);
  /// It goes on from its saved state, if it has one.
  void on_returned(JobIndex job, Retry retry);
  /// After a `stop`. `saved_fraction` is nothing if the job has to start from its first step.
  void on_stopped(JobIndex job, std::optional<double> saved_fraction);
  void on_stop_refused(JobIndex job);

  /// A waiting job has a state from an earlier run. `gpu_type` is nothing for the CPU.
  void on_state_found(JobIndex job, const std::optional<std::string>& gpu_type, double fraction);
  void on_saved(JobIndex job, double fraction);
  void on_state_lost(JobIndex job);
  /// A running job ran out of memory in company, so its kind gets more room from now on.
  void on_short_of_memory(JobIndex job);
  /// Sets JobNeeds::isolation_group, and the GPUs that the job avoids while there are others like
  /// them.
  void confine(JobIndex job, size_t isolation_group, std::vector<DeviceIndex> avoided = {});
  /// No job starts on that GPU any more. False if it is a CPU, retired already, or a GPU that some
  /// job cannot do without.
  bool retire(DeviceIndex index);

  /// What to do after the events so far. Jobs that it starts count as running.
  std::vector<Action> decide();

  /// The most jobs that were on this job's GPU with it at one time, since its first step.
  int max_co_runners(JobIndex job) const { return jobs_[job].max_co_runners; }
  /// Whether a running job's device has had another job since this one last started.
  bool had_company(JobIndex job) const { return jobs_[job].peak_jobs_on_device > 1; }
  const Restrictions& restrictions() const { return restrictions_; }

 private:
  using Jobs = std::vector<JobIndex>;

  struct JobEntry {
    JobNeeds needs;
    std::optional<DeviceIndex> device;
    std::optional<GpuTypeIndex> state_type;  ///< where its saved state gives the same bits
    std::optional<DeviceIndex> moving_to;
    double left = 1;  ///< the share of its work that was still to do at `as_of`
    double saved_fraction = 0;
    double as_of = 0;
    double speed = 0;
    int max_co_runners = 0;
    int peak_jobs_on_device = 0;  ///< the most jobs on its device since it last started
    size_t started_as = 0;        ///< the number of that start
    int stops = 0;
    bool has_state = false;
    bool is_stopping = false;
    bool is_probed = false;
    bool fills_gap = false;  ///< it started on a reserved GPU
    // For a command.
    double started_at = 0;
    double slowest_speed = 1;
    bool starts_alone = false;
    bool has_progressed = false;
    std::optional<ProgressReport> paced_from;
    size_t paced_among = 0;
    double solo_rate = 0;  ///< steps a second
    int losing_readings = 0;
  };

  struct Device {
    DeviceSpec spec;
    GpuTypeIndex type = kCpuType;
    Jobs jobs;
    std::optional<JobIndex> probed;
    std::optional<JobIndex> preloaded;
    std::optional<JobIndex> lent_to;      ///< a job on several GPUs, which its first one lists
    std::vector<size_t> datasets;         ///< the last few that its jobs used, the newest first
    std::optional<double> finish;         ///< as listed in `by_finish_`
    int arrivals = 0;                     ///< jobs that are stopping elsewhere, to come here
    std::map<JobIndex, Sharing> sharing;  ///< of jobs on its lanes
    SpeedSamples speed_samples;
    int losing_readings = 0;
  };

  /// What shortages of memory have shown of a kind.
  struct MemoryCorrection {
    size_t starts_before = 0;  ///< the last shortage
    int cores = 0;             ///< that a job is counted as on a CPU, so that fewer run at once
  };

  /// What is known of a kind of command on a type of device.
  struct CommandKind {
    CommandLoad load;
    double seconds = 0;
    int timed = 0;  ///< how many have ended
    int most_together = std::numeric_limits<int>::max();
  };

  struct Reservation {
    JobIndex job;
    std::vector<DeviceIndex> gpus;
  };

  // scheduler.cpp: what is known of jobs and devices.
  const Estimate* estimate_of(JobIndex job, const Device& device) const;
  bool needs_own_process(JobIndex job, const Device& device) const;
  /// Alone on that device; 0 without a profile.
  double seconds_left(JobIndex job, const Device& device) const;
  bool has_unlike_gpus() const { return estimates_.type_count() > kCpuType + 2; }
  Mix mix_of(const Jobs& jobs) const;
  std::vector<Runner> runners_of(const Jobs& jobs, const Device& device) const;
  /// Until the first GPU of this type has nothing to run.
  double seconds_until_free(GpuTypeIndex type) const;
  void enqueue(JobIndex job);
  void request_profile(JobIndex job, const Device& device);
  void give_up_profile(JobIndex job, const Device& device);
  void start(Action action);
  void release(JobIndex job);
  void refresh(DeviceIndex index);

  // placement.cpp: which job goes next, and where.
  void fill_changed_devices();
  Jobs candidates(DeviceIndex index) const;
  bool start_one(DeviceIndex index);
  bool keeps_room_for(JobIndex job, DeviceIndex index, Reason reason);
  bool lend_core(DeviceIndex index);
  void probe(JobIndex job, DeviceIndex index);
  void look_ahead(DeviceIndex index);

  // admission.cpp: whether a job may join others.
  Action consider(JobIndex job, DeviceIndex index) const;
  Action consider_beside(JobIndex job, DeviceIndex index, const Jobs& residents) const;
  std::optional<Reason> obstacle_to_sharing(JobIndex job, const Device& device,
                                            const Jobs& residents) const;
  bool is_last_round(const Jobs& residents, const Device& device) const;
  double gain_with_set_ups(const Jobs& jobs, const Device& device, double gain) const;
  /// A fixed number of commands is a pool that the user has sized.
  bool needs_profile(JobIndex job) const {
    return policy_.asks_cost_model || !jobs_[job].needs.is_command;
  }
  bool joins_a_pass(JobIndex job, const Device& device, const Jobs& residents) const;
  bool memory_fits(const Jobs& jobs, const Device& device) const;
  bool yields_to(JobIndex resident, JobIndex job) const;
  bool is_held_up_by_shorter_jobs(JobIndex job, DeviceIndex index) const;
  bool would_lengthen_tail(JobIndex job, const Device& device) const;
  bool is_sooner_on_other_type(JobIndex job, const Device& device) const;

  // correction.cpp: what is done about jobs that are already running.
  void take_readings(DeviceIndex index);
  void undo_packing(const Action& measurement);
  bool may_stop(JobIndex job) const;
  double seconds_to_restart(const Jobs& jobs, const Device& device) const;
  Jobs longest_first(const Device& device) const;
  void stop(Action action);
  void end_stop(JobIndex job);
  void feed_idle_gpus(GpuTypeIndex type);
  bool move_jobs(DeviceIndex from, DeviceIndex to);

  // commands.cpp: how commands share a device.
  const CommandKind& command_kind(JobIndex job, const Device& device) const;
  int command_cores(JobIndex job, const Device& device) const;
  bool host_memory_fits(JobIndex job, const Jobs& residents, const Device& device) const;
  Action consider_command(Action action, const Device& device, const Jobs& residents) const;
  void publish(KindIndex kind, GpuTypeIndex type);
  void on_command_progress(JobIndex job, const ProgressReport& report);

  // reservation.cpp: jobs on several GPUs.
  bool is_wide(JobIndex job) const { return jobs_[job].needs.on_gpu && jobs_[job].needs.gpus > 1; }
  bool is_free(DeviceIndex index) const;
  bool is_reserved(DeviceIndex index) const;
  std::vector<DeviceIndex> gpus_for(JobIndex job) const;
  void place_wide_jobs();
  bool place_wide_job(JobIndex job);
  bool fits_gap(JobIndex job, const Device& device) const;
  bool can_spare(DeviceIndex index) const;

  // retries.cpp: what is done about faults.
  int cores_of(JobIndex job) const;
  void requeue(JobIndex job);

  Policy policy_;
  Estimates estimates_;
  Queue queue_{estimates_};
  std::vector<JobEntry> jobs_;
  std::vector<Device> devices_;
  Restrictions restrictions_;
  size_t unfinished_ = 0;
  double now_ = 0;
  std::vector<Action> actions_;
  std::set<DeviceIndex> changed_;
  bool has_all_changed_ = true;
  /// For each type, its GPUs by when they should be done. The idle ones come first.
  std::vector<std::set<std::pair<double, DeviceIndex>>> by_finish_;
  std::set<size_t> loaded_datasets_;
  std::set<JobIndex> being_profiled_;
  /// A waiting job, and the one device that takes no shorter job until it has started.
  std::map<JobIndex, DeviceIndex> claims_;
  std::vector<std::pair<JobIndex, DeviceIndex>> arrived_;
  std::set<std::pair<GpuTypeIndex, Mix>> reported_mixes_;
  size_t starts_ = 0;
  std::vector<MemoryCorrection> memory_corrections_;  ///< by kind
  std::map<std::pair<KindIndex, GpuTypeIndex>, CommandKind> command_kinds_;
  std::map<int, std::vector<DeviceIndex>> gpus_by_node_;
  std::set<JobIndex> wide_jobs_;  ///< those that wait, and are in no queue
  std::optional<Reservation> reservation_;
  int widest_job_ = 0;
};

}  // namespace packrun
