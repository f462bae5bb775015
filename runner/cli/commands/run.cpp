#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/earlier_run.h"
#include "runner/cli/messages.h"
#include "runner/cli/run_options.h"
#include "runner/cluster/gpu_audit.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/cluster/mpi_cluster.h"
#include "runner/coordinator/checkpoint_index.h"
#include "runner/coordinator/launch.h"
#include "runner/job/setting_views.h"
#include "runner/node/signals.h"
#include "runner/slurm/allocation.h"
#include "runner/slurm/requeue.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"
#include "runner/views/status/final_summary.h"
#include "runner/views/status/progress_display.h"

namespace packrun::cli {
namespace {

struct Request : RunOptions {
  bool requeue = false;
  std::string command_line;  ///< for the record
};

using Clock = std::chrono::steady_clock;

bool is_gpu(const OwnedDevice& device) {
  return device.gpu != kCpu;
}

/// Throws if jobs that would take a GPU cannot have those that the run was given.
void require_promised_gpus(const CheckedManifest& checked, const std::vector<RankHello>& ranks) {
  if (std::ranges::none_of(checked.needs, &JobNeeds::on_gpu)) {
    return;
  }
  for (const SettingIssue& issue : audit_gpus(ranks, requested_gpus())) {
    const std::string text = issue.message + "\n  " + issue.suggestion;
    if (issue.is_error) {
      throw SetupError(text);
    }
    std::cerr << "warning: " + text + '\n';
  }
}

/// Without a GPU, `device: auto` goes to the CPU.
void refuse_cuda_jobs(const Manifest& manifest, const std::string& why_no_gpu) {
  for (const Job& job : manifest.jobs) {
    if (DeviceRequest(job.settings).type == DeviceRequest::Type::cuda) {
      throw SetupError(
          fmt::format("the job `{}` asks for `device: cuda`, but {}. Get a GPU, or use `auto`",
                      job.name, why_no_gpu));
    }
  }
}

Launch describe_launch(const Request& options, const Manifest& manifest, const MpiWorld& world,
                       const HostDescription& host, const Workload& workload) {
  Launch launch{manifest.name, manifest.text, {}, options.rerun, options.retry_failed};
  launch.provenance = {
      {"command", options.command_line},
      {"cuda_version", host.cuda_version},
      {"hardware", describe_devices(workload.devices)},
      {"host", host_name()},
      {"libtorch_version", host.libtorch_version},
      {"manifest_path", manifest.file},
      {"mpi_version", world.library_version()},
      {"packrun_version", PACKRUN_VERSION},
      {"policy", options.policy.value_or(manifest.policy)},
      {"ranks", std::to_string(world.size())},
  };
  for (const Diagnostic& warning : manifest.diagnostics) {
    launch.provenance["warnings"] += to_string(warning) + '\n';
  }
  launch.provenance.merge(slurm::provenance());
  return launch;
}

void announce(const std::string& name, const Workload& workload, const Backlog& backlog,
              const std::string& why_no_gpu) {
  for (const std::string& note : backlog.notes) {
    std::cerr << "note: " + printable(note) + '\n';
  }
  const JobTable& jobs = workload.jobs;
  std::vector<OwnedDevice> used = workload.devices;
  const bool has_gpu = std::ranges::any_of(used, is_gpu);
  std::erase_if(used, [&](const OwnedDevice& device) {
    for (JobIndex job = 0; job < jobs.size(); ++job) {
      if (jobs.in<JobTable::Ended>(job) == nullptr && may_run_on(jobs[job].needs, device.spec)) {
        return false;
      }
    }
    return true;
  });
  if (jobs.unended() > 0) {
    std::cerr << fmt::format("{}: running {} on {}{}\n", name, counted(jobs.unended(), "job"),
                             describe_devices(used), has_gpu ? "" : " (" + why_no_gpu + ")");
  }
}

void explain_stop(Ending ending) {
  if (ending == Ending::too_many_failures) {
    std::cerr << "The run stops, since `max_failures` jobs have failed. The same command runs "
                 "the jobs that are left.\n";
  } else if (ending == Ending::deadline) {
    std::cerr << "The run stops, since the Slurm job's time limit is near.\n";
  } else if (ending == Ending::warned && slurm::current_job()) {
    std::cerr << "The run stops on Slurm's warning.\n";
  }
}

/// `end` is set once the jobs have stopped in good order and the results are written.
ExitStatus run_on_rank_zero(const Request& options, MpiWorld& world, ValidationClient& client,
                            RunEnd& end) {
  if (options.requeue && !slurm::current_job()) {
    throw SetupError("--requeue works only in a job that sbatch has started");
  }
  const Clock::time_point start = Clock::now();
  client.wake_gpus(world.size() == 1 && options.device != "cpu");
  CheckedManifest checked = check_manifest(options.manifest, options.all_overrides(), client);
  Manifest& manifest = checked.manifest;
  if (!print_diagnostics(manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  Workload workload{.policy = policy_named(options.policy.value_or(manifest.policy))};
  const std::vector<RankHello> ranks = greet_ranks(world, client);
  const HostDescription& host = ranks.front().description;
  workload.devices = assign_devices(ranks);
  require_promised_gpus(checked, ranks);
  if (std::ranges::none_of(workload.devices, is_gpu)) {
    refuse_cuda_jobs(manifest, host.why_no_gpu);
  }

  const RunDirectory directory = directory_for(manifest, options.output);
  RunStore store(
      directory, [](const std::string& why) { std::cerr << why + '\n'; }, checked.scanner);
  review_earlier_run(checked, options.output, &store.record());
  catch_stop_signals();
  ProfileCache cache = ProfileCache::of_user(host.libtorch_version);
  workload.profiles = &cache;
  workload.directory = directory;
  Launcher launcher(checked, store, describe_launch(options, manifest, world, host, workload),
                    workload);
  announce(printable(manifest.name), workload, launcher.backlog(), host.why_no_gpu);

  views::FinalSummary summary(manifest.name, directory.root);
  ExitStatus status = ExitStatus::interrupted;
  try {
    MpiCluster cluster(world, directory, client.release());
    views::ProgressDisplay progress(workload, store);
    end = launcher.lead(cluster, progress, slurm::seconds_to_work(std::cerr));
    if (end.ending == Ending::finished || end.ending == Ending::too_many_failures) {
      status = launcher.has_failures() ? ExitStatus::job_failed : ExitStatus::finished;
    }
    summary.sum_up(progress, launcher.backlog(), store.record());
  } catch (const std::exception& error) {
    // A full disk, say. What the journal holds is safe, so this is an interruption like another.
    print_error(error);
    status = ExitStatus::interrupted;
  }
  tidy_checkpoints(directory);
  explain_stop(end.ending);
  std::cerr << summary.text(status == ExitStatus::interrupted,
                            std::chrono::duration<double>(Clock::now() - start).count());
  return status;
}

ExitStatus execute(const Request& options) {
  leave_on_stop_signals();
  undo_default_binding();
  ValidationClient client;  // first, so that LibTorch loads while MPI starts
  MpiWorld world;
  if (world.rank() != 0) {
    return static_cast<ExitStatus>(follow(world, client));
  }
  ExitStatus status = ExitStatus::bad_input;
  try {
    RunEnd end;
    status = run_on_rank_zero(options, world, client, end);
    if (options.requeue && status == ExitStatus::interrupted && end.ending != Ending::finished) {
      std::cerr << slurm::requeue_if_due(end) + '\n';
    }
  } catch (const std::exception& error) {
    // Here and not in main(): once the other ranks exit, the launcher may kill this one.
    print_error(error);
  }
  dismiss_ranks(world, static_cast<int>(status));
  return status;
}

}  // namespace

Command run_command(const std::string& command_line) {
  const auto options = std::make_shared<Request>();
  options->command_line = command_line;
  std::vector<Option> list = options->options();
  list.push_back(
      {"--requeue", &options->requeue, "Under sbatch, requeue the job if time runs out"});
  std::vector<Example> examples{
      {"study.yaml", "Run a study, or go on with it"},
      {"study.yaml epochs=1 --output runs/trial", "Try it briefly, in another directory"},
  };
  return {"run", "Run a manifest's jobs that have not finished", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
