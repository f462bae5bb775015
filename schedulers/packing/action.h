// What the scheduler decides.
#pragma once

#include <optional>
#include <vector>

#include "schedulers/cost/command_load.h"
#include "schedulers/cost/needs.h"

namespace packrun {

enum class Reason {
  // Why a job starts.
  idle_gpu,
  free_cores,
  under_occupied,
  longest_first,
  fixed_count,
  sooner_on_cpu,
  idle_in_between,
  whole_gpus,
  shares_trunk,
  // Why it waits.
  unprofiled,
  unknown_load,
  too_little_gain,
  too_little_memory,
  does_not_share,
  other_process,
  no_free_core,
  slows_longest,
  faster_gpu,
  one_process,
  no_busy_share,
  busy_enough,
  too_little_host_memory,
  fewer_than_before,
  reserves_gpus,
  reserved,
  // Why it stops.
  does_not_pay,
  sooner_elsewhere,
  // Why a gain is reported.
  measured,
  measured_alone,
};

struct Action {
  enum class Type {
    start,
    probe,    ///< profile the job's kind, without running the job
    wait,     ///< nothing to do: it says why the next job of a kind was not started
    preload,  ///< load the job while others run, since it is likely to be next
    stop,     ///< keep the job's state, so that it can go on later or elsewhere
    measure,  ///< nothing to do: it gives the measured gain of the jobs on a GPU
  };

  Type type = Type::start;
  JobIndex job = 0;
  DeviceIndex device = 0;
  Reason reason = Reason::idle_gpu;
  int neighbours = 0;  ///< other jobs on the GPU
  std::optional<double> predicted_gain;
  std::optional<double> measured_gain;
  bool is_from_timed_trial = false;  ///< the prediction had no trace of some job's kernels
  bool is_corrected = false;         ///< by speeds measured in this run
  bool wants_profile = false;
  bool own_process = false;
  bool resumes = false;
  std::vector<DeviceIndex> gpus;  ///< all of a job that asks for several; `device` is the first
  std::optional<CommandLoad> load;
};

}  // namespace packrun
