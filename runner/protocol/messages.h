// What the coordinator, the ranks and the workers say to each other. All are of one build, so the
// encoding has no version.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/plugin_description.h"
#include "runner/job/setting_issue.h"
#include "runner/protocol/progress.h"
#include "schedulers/cost/command_load.h"
#include "schedulers/cost/profile.h"

namespace packrun {

/// In place of a GPU's index.
inline constexpr int kCpu = -1;

// Questions that a worker answers before it has a device.

/// A hint to start CUDA in the background, while other questions are answered. It has no answer.
struct WakeGpus {
  bool may_claim = false;  ///< a lone GPU is sure to be this worker's, so its context can be made
};

/// Answered by HostDescription.
struct DescribeHost {};

struct Gpu {
  int index = 0;  ///< among those that this process sees
  std::string uuid;
  GpuSpec spec;
  bool is_exclusive = false;  ///< its compute mode admits one process
  int64_t taken_bytes = 0;    ///< by other processes, when the run began
};

struct HostDescription {
  std::vector<Gpu> gpus;
  std::string why_no_gpu;
  std::string libtorch_version;
  std::string cuda_version;  ///< empty in a CPU build
};

/// Answered by PluginDescription.
struct DescribePlugin {
  std::string path;
};

/// Asks whether a job's model, data and weights fit together. Answered by Inspection.
struct Inspect {
  Settings settings;
  std::string parent_statistics;  ///< as in Job
  std::string ranked_by;          ///< the metric of a `from.best`, which the job must then measure
};

struct Inspection {
  std::vector<SettingIssue> issues;
  std::string data_shape;  ///< equal for batches and models of the same sizes
  int64_t dataset_bytes = 0;
  bool weights_follow_seed = true;
  int64_t training_steps = 0;   ///< in batches, as speeds are
  int64_t scoring_batches = 0;  ///< of every validation and of the final scoring
  int64_t batch_size = 0;
  int64_t steps_per_epoch = 0;  ///< the optimizer's
  std::string loss;             ///< as `loss` names it, also where the model or the data chose it
  bool has_target = false;      ///< one of its own, and not the input
  /// By name, if the job saves weights or has a parent, and its model can be built.
  std::map<std::string, std::vector<int64_t>> tensor_shapes;
  std::string statistics;  ///< how its data is prepared, as its weights would record it
  /// Its logits have their classes after the batch's axis, which their shape does not tell.
  bool has_classes_first = false;
  bool suits_channels_last = false;
  bool is_compilable = false;
  /// The share of the time for compiling that each step of training then saves.
  double repaid_per_step = 0;
  bool may_share_passes = false;  ///< of a frozen trunk, if it turns out to have one
};

/// Sent during Inspect, so that a crash can be blamed on the setting in hand.
struct Inspecting {
  std::string key;
};

// Running jobs.

/// Gives a worker its device, once.
struct AssignWorker {
  int gpu = kCpu;
  bool has_lanes = false;  ///< otherwise it runs one job at a time, eagerly
  std::string run_directory;
  double progress_seconds = 0.25;  ///< between two JobProgress of a job
};

struct CommandStart {
  std::string folder;  ///< the manifest's
  std::string gpu_uuid;
  bool uses_mps = false;
  std::string mps_folder;  ///< filled in by the rank
};

struct StartJob {
  uint64_t index = 0;  ///< names the job in every answer
  Job job;
  uint64_t kind = 0;
  int gpu = kCpu;
  bool own_process = false;
  bool wants_profile = false;
  bool wants_trace = false;       ///< whether that profile should list the kernels
  bool probe_only = false;        ///< ends with ProbeEnded, and runs nothing
  bool resumes = false;           ///< from its checkpoint
  bool may_save = true;           ///< false once it has been resumed and did not repeat its steps
  bool wants_new_worker = false;  ///< so that no earlier job can be the cause of its fault
  std::string inputs;             ///< a digest of the files that it reads, for its checkpoints
  std::vector<int>
      whole_gpus;  ///< for a job with `gpus`, which sees only these; `gpu` is the first
  bool is_gpu_exclusive = false;
  CommandStart command;

  std::vector<int> all_gpus() const {
    return whole_gpus.empty() && gpu != kCpu ? std::vector{gpu} : whole_gpus;
  }
};

/// Answered by JobStopped or StopRefused, unless the job ends or is set back first.
struct StopJob {
  uint64_t index = 0;
  bool keeps_state = true;  ///< in RunDirectory::checkpoint()
};

/// The attempt is over, and its history is to be dropped (RunStore::job_returned). The state holds
/// the history too, so the next attempt sends every point, whether or not it can use the state.
struct JobStopped {
  uint64_t index = 0;
  bool has_state = false;  ///< otherwise it starts afresh; a command has written in its folder
  double fraction = 0;
};

/// The job has written a checkpoint.
struct JobSaved {
  uint64_t index = 0;
  double fraction = 0;
  int64_t steps_done = 0;
  double seconds = 0;
};

/// Something that the user should hear of a job that goes on.
struct JobNote {
  uint64_t index = 0;
  std::string text;
};

/// The job does not simply go on from its checkpoint as it was. The run keeps a record of it.
struct JobResumed {
  enum class How {
    moved,            ///< on another device, or fused where it was not, or the reverse
    restarted,        ///< from its first step; the checkpoint has been set aside
    restarted_again,  ///< likewise, and not for the first time
  };

  uint64_t index = 0;
  How how = How::moved;
  std::string reason;
};

/// The job's state cannot be kept, so it goes on running. Never the answer without `keeps_state`.
struct StopRefused {
  uint64_t index = 0;
  std::string reason;
};

/// A hint that this job is next on a GPU, so that it can load while others run. It has no answer.
struct PreloadJob {
  uint64_t index = 0;
  Job job;
  int gpu = 0;
};

/// From a worker without lanes `fits_lane` is false, and there are no kernels. Wherever it is
/// false, `step_seconds` includes `data_seconds`.
struct JobProfiled {
  uint64_t index = 0;
  Profile profile;
  bool from_probe = false;
  std::string obstacle;  ///< why the job does not fit a lane
};

/// Another rank's job is about to use this GPU of the rank's, so idle processes are to leave it.
struct ReleaseGpu {
  int gpu = 0;
};

struct CommandMeasured {
  uint64_t index = 0;
  CommandLoad load;
  bool is_of_gpu = false;  ///< otherwise only the host was watched
};

struct ProbeEnded {
  uint64_t index = 0;
  std::string error;  ///< why it gave no profile
};

struct JobReached {
  uint64_t index = 0;
  HistoryPoint point;
};

/// A job under ASHA has sent its validation at `step`, and stands still until the Verdict comes.
struct AskVerdict {
  uint64_t index = 0;
  int64_t step = 0;
};

struct Verdict {
  uint64_t index = 0;
  int64_t step = 0;
  bool stops = false;  ///< the job then ends as it would after its last step, but as `stopped`
};

struct JobEnded {
  uint64_t index = 0;
  JobOutcome outcome;
};

enum class RetryCause {
  not_capturable,
  out_of_memory,
  timed_out,
  bad_checkpoint,  ///< it did not repeat the steps of its checkpoint's ReplayCheck
  cannot_write,    ///< its weights or predictions
};

/// The job stopped, and might succeed if it were run another way.
struct AttemptFailed {
  uint64_t index = 0;
  RetryCause cause = RetryCause::not_capturable;
  std::string message;
};

/// From a worker's rank. The jobs that were in it have stopped.
struct WorkerDied {
  enum class Cause {
    fault,      ///< it crashed or hung
    killed,     ///< from outside
    no_device,  ///< it could not start, or could not open its GPU
  };

  Cause cause = Cause::fault;
  std::string message;
  std::vector<uint64_t> jobs;       ///< never empty
  std::optional<uint64_t> suspect;  ///< in whose code it was; that may be a probe or a preload
  bool is_certain = false;          ///< that its one job was the cause
  bool hung = false;
};

// Between the coordinator and the other ranks.

struct RankHello {
  std::string host;
  int host_leader = 0;    ///< the lowest rank on the host
  std::vector<int> cpus;  ///< those that this rank may run on
  int cpu_limit = 0;      ///< how many of them a quota or an allocation lets it keep busy
  HostDescription description;
  std::string error;            ///< why the rank cannot work
  std::string visible_devices;  ///< its CUDA_VISIBLE_DEVICES
  int allocated_gpus = 0;       ///< what Slurm gave the run on its host
  int64_t memory_bytes = 0;     ///< of its host, that the run may use
};

/// Where workers find the Python modules that a manifest names.
struct UsersCode {
  std::string folder;  ///< the manifest's; empty if that names none
  std::string copies;  ///< as in node/code_copies.h

  bool operator==(const UsersCode&) const = default;
};

/// To the first rank of a host. Answered by HostSetUp.
struct SetUpHost {
  std::string script;
  std::string folder;
};

/// Rank 0 passes it on to each rank of that host, which then says hello again.
struct HostSetUp {
  std::string error;
  std::map<std::string, std::string> exported;
  std::vector<std::string> unset;
};

/// A rank that sees the directory sends it back, and one that does not sends Interrupted.
struct BeginRun {
  std::string run_directory;
  std::optional<UsersCode> users_code;
  int share = -1;  ///< as in RunDirectory
};

/// The run must stop, through no fault of a job.
struct Interrupted {
  std::string error;  ///< empty if a rank was signalled
  int signal = 0;
  bool is_rank_lost = false;
};

/// To a rank: end the workers and exit with `status`.
struct EndRun {
  int status = 0;
};

using Message =
    std::variant<WakeGpus, DescribeHost, HostDescription, DescribePlugin, PluginDescription,
                 Inspect, Inspection, Inspecting, AssignWorker, StartJob, StopJob, JobStopped,
                 StopRefused, PreloadJob, JobProfiled, ProbeEnded, JobProgress, JobReached,
                 AskVerdict, Verdict, JobEnded, AttemptFailed, JobSaved, JobNote, JobResumed,
                 WorkerDied, RankHello, BeginRun, Interrupted, EndRun, CommandMeasured, ReleaseGpu,
                 SetUpHost, HostSetUp>;

/// A message as another rank receives it.
struct Envelope {
  int rank = 0;  ///< the sender
  Message message;
};

/// Appends one length-prefixed message to `bytes`.
void encode(const Message& message, std::string& bytes);

/// Removes every whole message from the front of `bytes`.
std::vector<Message> decode(std::string& bytes);

}  // namespace packrun
