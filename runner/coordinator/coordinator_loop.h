// What is behind coordinate().
#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "runner/coordinator/checkpoint_index.h"
#include "runner/coordinator/coordinator.h"
#include "runner/coordinator/drain.h"
#include "runner/coordinator/fault_isolation.h"
#include "schedulers/packing/scheduler.h"

namespace packrun {

class Coordinator {
 public:
  Coordinator(const Workload& workload, Cluster& cluster, RunRecorder& ledger,
              RunObserver& observer);

  RunEnd run();

 private:
  struct Running {
    DeviceIndex device = 0;
    double since = 0;
  };

  const std::string& id_of(JobIndex job) const { return workload_.jobs[job].id; }

  Job order_for(JobIndex job) const;
  void carry_out(const Action& action);
  void start(const Action& action, const OwnedDevice& device);
  void on(const JobProfiled& message);
  void on(const ProbeEnded& message);
  void on(const JobProgress& message);
  void on(const JobNote& message);
  void on(const JobStopped& message);
  void on(const StopRefused& message);
  void on(const JobReached& message);
  void on(const AskVerdict& question);
  void on(const JobEnded& message);
  void end(const JobEnded& message);
  void release_dependents();
  void settle(JobIndex job);
  /// It does not run: it is skipped, or the record has its outcome already.
  void pass_over(JobIndex job, const JobOutcome& outcome);
  void note_return(JobIndex job, const std::string& error = "");
  void explain_eagerness(JobIndex job, DeviceIndex device, const std::string& cause);
  void on(const Interrupted& message);
  void begin_drain(Ending cause);
  void record(JobIndex job, DeviceIndex index, const std::string& action, const std::string& reason,
              std::optional<double> predicted_gain = {}, std::optional<double> measured_gain = {});
  void tick();
  void sync();
  std::string name_of_device(DeviceIndex index) const;

  template <typename Other>
  void on(const Other& /*message*/) {
    throw std::logic_error("the coordinator got a message that is not for it");
  }

  // In coordinator_faults.cpp.
  void on(const JobSaved& message);
  void note_checkpoint(JobIndex job, double fraction);
  void drop_checkpoint(JobIndex job);
  /// Does so if a file that it reads is no longer as it was at the launch.
  bool fails_for_changed_input(JobIndex job, uint64_t round);
  void on(const JobResumed& message);
  bool tries_again(const JobEnded& failure);
  void charge(JobIndex job, const char* failure, const std::string& error);
  void on(const JobSetBack& message);
  void on(const WorkerDied& death);
  /// `job` is the one that showed the fault.
  bool retire(DeviceIndex index, JobIndex job, const std::string& cause);
  void send_back(JobIndex job, const std::string& reason, bool is_charged = false);

  const Workload& workload_;
  Cluster& cluster_;
  RunRecorder& ledger_;
  RunObserver& observer_;
  Scheduler scheduler_;
  CheckpointIndex checkpoints_{workload_, scheduler_};
  FaultIsolation inquest_{workload_, scheduler_};
  Dependencies pipeline_ = workload_.pipeline;
  Asha halving_ = workload_.halving;
  std::map<JobIndex, Running> running_;
  std::map<JobIndex, DeviceIndex> probes_;
  std::set<JobIndex> unrepeatable_;  ///< they resumed to other numbers, and so are not saved
  int64_t failures_ = 0;
  uint64_t round_ = 0;  ///< of news; what a job read came before the round that brings its end
  std::vector<JobIndex> unstartable_;  ///< placed, but their inputs are known to have changed
  std::vector<JobEnded> unsynced_;
  Drain drain_;
  double deadline_;
  bool made_progress_ = false;
  std::string error_;
  double next_tick_ = 0;
  double next_sync_ = 0;
  double next_results_;
};

}  // namespace packrun
