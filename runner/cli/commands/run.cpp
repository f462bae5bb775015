#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/earlier_run.h"
#include "runner/cli/messages.h"
#include "runner/cli/run_options.h"
#include "runner/cluster/gpu_audit.h"
#include "runner/cluster/mpi/binding.h"
#include "runner/cluster/mpi_cluster.h"
#include "runner/coordinator/best_of.h"
#include "runner/coordinator/checkpoint_index.h"
#include "runner/coordinator/remaining_work.h"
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
  for (const SettingIssue& finding : audit_gpus(ranks, requested_gpus())) {
    const std::string text = finding.message + "\n  " + finding.suggestion;
    if (finding.is_error) {
      throw SetupError(text);
    }
    std::cerr << "warning: " + text + '\n';
  }
}

/// Sends `device: auto` to the CPU if there is no GPU, and refuses `device: cuda`.
void settle_devices(CheckedManifest& checked, const std::vector<OwnedDevice>& devices,
                    const std::string& why_no_gpu) {
  if (std::any_of(devices.begin(), devices.end(), is_gpu)) {
    return;
  }
  Manifest& manifest = checked.manifest;
  for (size_t job = 0; job < manifest.jobs.size(); ++job) {
    if (manifest.jobs[job].settings.get<std::string>("device") == "cuda") {
      throw SetupError(
          fmt::format("the job `{}` asks for `device: cuda`, but {}. Get a GPU, or use `auto`",
                      manifest.jobs[job].name, why_no_gpu));
    }
    checked.needs[job].on_gpu = false;
  }
  for (JobNeeds& needs : checked.variant_needs) {
    needs.on_gpu = false;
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

void add_parents(const CheckedManifest& checked, Workload& workload) {
  const auto add = [&](const auto& jobs, const auto& inspections) {
    for (size_t job = 0; job < jobs.size(); ++job) {
      const Settings& settings = jobs[job].settings;
      if (settings.get_or<std::string>("save.weights", "none") != "none") {
        workload.parents[jobs[job].id] = inspections[job];
      }
    }
  };
  add(checked.manifest.jobs, checked.inspections);
  add(checked.manifest.contests.variants, checked.variant_inspections);
}

void announce(const std::string& name, const Workload& workload, const Backlog& backlog,
              const std::string& why_no_gpu) {
  for (const std::string& note : backlog.notes) {
    std::cerr << "note: " + printable(note) + '\n';
  }
  std::vector<OwnedDevice> used = workload.devices;
  const bool has_gpu = std::any_of(used.begin(), used.end(), is_gpu);
  std::erase_if(used, [&](const OwnedDevice& device) {
    return std::none_of(workload.needs.begin(), workload.needs.end(), [&](const JobNeeds& needs) {
      return needs.on_gpu == is_gpu(device) || needs.may_use_cpu;
    });
  });
  if (!workload.jobs.empty()) {
    std::cerr << fmt::format("{}: running {} on {}{}\n", name, counted(workload.jobs.size(), "job"),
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
ExitStatus lead(const Request& options, MpiWorld& world, ValidationClient& examiner, RunEnd& end) {
  if (options.requeue && !slurm::current_job()) {
    throw SetupError("--requeue works only in a job that sbatch has started");
  }
  const Clock::time_point start = Clock::now();
  examiner.wake_gpus(world.size() == 1 && options.device != "cpu");
  CheckedManifest checked = check_manifest(options.manifest, options.all_overrides(), examiner);
  Manifest& manifest = checked.manifest;
  if (!print_diagnostics(manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  Workload workload{.policy = policy_named(options.policy.value_or(manifest.policy))};
  const std::vector<RankHello> ranks = greet_ranks(world, examiner);
  const HostDescription& host = ranks.front().description;
  workload.devices = assign_devices(ranks);
  require_promised_gpus(checked, ranks);
  settle_devices(checked, workload.devices, host.why_no_gpu);

  const RunDirectory directory = directory_for(manifest, options.output);
  RunStore store(
      directory, [](const std::string& why) { std::cerr << why + '\n'; }, checked.scanner);
  review_earlier_run(checked, options.output, store.record());
  catch_stop_signals();
  BestOf settler(checked, store);
  const Backlog backlog = settler.begin(describe_launch(options, manifest, world, host, workload));
  workload.directory = directory;
  workload.max_failures = manifest.max_failures;
  add_parents(checked, workload);
  add_remaining_work(checked, backlog, store.record(), options.rerun, workload);
  settler.attach(backlog, workload);
  ProfileCache cache = ProfileCache::of_user(host.libtorch_version);
  use_cache(workload, cache, checked.kind_keys);
  announce(printable(manifest.name), workload, backlog, host.why_no_gpu);

  views::FinalSummary summary(manifest.name, directory.root);
  ExitStatus status = ExitStatus::interrupted;
  try {
    MpiCluster cluster(world, directory, examiner.release());
    views::ProgressDisplay progress(workload, store);
    StoredLedger ledger(store);
    workload.seconds_allowed = slurm::seconds_to_work(std::cerr);
    const RunEnd reached = coordinate(workload, cluster, ledger, progress);
    if (reached.ending == Ending::finished || reached.ending == Ending::too_many_failures) {
      const bool has_failures = progress.count(JobState::failed) + backlog.failed > 0 ||
                                progress.count(JobState::skipped) > settler.excluded_jobs();
      status = has_failures ? ExitStatus::job_failed : ExitStatus::finished;
    }
    store.write_results();
    end = reached;
    summary.sum_up(progress, backlog, store.record());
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
  ValidationClient examiner;  // first, so that LibTorch loads while MPI starts
  MpiWorld world;
  if (world.rank() != 0) {
    return static_cast<ExitStatus>(follow(world, examiner));
  }
  ExitStatus status = ExitStatus::bad_input;
  try {
    RunEnd end;
    status = lead(options, world, examiner, end);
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
