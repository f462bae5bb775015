#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <set>
#include <thread>

#include "runner/cli/command.h"
#include "runner/cli/earlier_run.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/cli/run_options.h"
#include "runner/cluster/gpu_audit.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/cluster/mpi_cluster.h"
#include "runner/coordinator/launch.h"
#include "runner/job/setting_views.h"
#include "runner/keeper/keeper.h"
#include "runner/node/code_copies.h"
#include "runner/node/cores.h"
#include "runner/node/signals.h"
#include "runner/slurm/allocation.h"
#include "runner/slurm/requeue.h"
#include "runner/slurm/shards.h"
#include "runner/slurm/supervisor.h"
#include "runner/slurm/tool.h"
#include "runner/support/errors.h"
#include "runner/support/nvml.h"
#include "runner/support/python.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"
#include "runner/views/status/final_summary.h"
#include "runner/views/status/progress_display.h"

namespace packrun::cli {
namespace {

struct Request : RunOptions {
  bool requeue = false;
  bool json = false;
  std::string command_line;  ///< for the record
};

/// What is known of a run when it ends, however that is.
struct Trace {
  RunEnd end;  ///< set once the jobs have stopped in good order and the results are written
  std::filesystem::path directory;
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
          job.settings.has("gpus")
              ? fmt::format(
                    "the job `{}` asks for `gpus`, but {}. Get them, or try it with `--device cpu`",
                    job.name, why_no_gpu)
              : fmt::format(
                    "the job `{}` asks for `device: cuda`, but {}. Get a GPU, or use `auto`",
                    job.name, why_no_gpu));
    }
  }
}

/// The other shards' memory counts as taken, also while their jobs do not use it.
void keep_to_shards(std::vector<OwnedDevice>& devices, size_t gpus_here) {
  const double share = slurm::share_of_each_gpu(gpus_here);
  for (OwnedDevice& device : devices) {
    if (DeviceSpec& spec = device.spec; spec.gpu) {
      const double others = (1 - share) * static_cast<double>(spec.gpu->memory_bytes);
      spec.taken_bytes = std::max(spec.taken_bytes, static_cast<int64_t>(others));
    }
  }
}

void require_mps(const CheckedManifest& checked, const Workload& workload) {
  const auto uses_mps = [&](const JobNeeds& needs) {
    return workload.fit_to_devices(needs).uses_mps;
  };
  if (workload.uses_mps && std::ranges::any_of(checked.needs, uses_mps) &&
      !find_on_path(keeper::kMpsControl)) {
    throw SetupError(
        fmt::format("`mps: true`, but there is no {} on PATH. It comes with NVIDIA's driver",
                    keeper::kMpsControl));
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
  if (users_code()) {
    launch.provenance["python"] = python_interpreter();
    launch.provenance["python_packages"] =
        fmt::format("{}", fmt::join(imported_packages(*users_code()), " "));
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
      if (jobs.in<JobTable::Ended>(job) == nullptr &&
          jobs.in<JobTable::Elsewhere>(job) == nullptr &&
          may_run_on(jobs[job].needs, device.spec)) {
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

/// Everyone shares a login node, and a site may kill what keeps it busy.
void spare_login_node() {
  constexpr int kMostCores = 4;
  constexpr int kPartsOfHost = 4;
  const int cores = std::clamp(cpu_limit() / kPartsOfHost, 1, kMostCores);
  if (launched_ranks() == 1 && cores < cpu_limit() && text_variable("PACKRUN_CORES").empty() &&
      slurm::is_login_node()) {
    std::cerr << fmt::format(
        "note: this is a login node, so the run takes only {}. Use `packrun submit`, or set "
        "PACKRUN_CORES\n",
        counted(static_cast<size_t>(cores), "core"));
    ::setenv("PACKRUN_CORES", std::to_string(cores).c_str(), /*replace=*/1);
  }
}

void warn_of_idle_nodes(const std::vector<RankHello>& ranks, Launch& launch) {
  std::set<std::string> hosts;
  for (const RankHello& rank : ranks) {
    hosts.insert(rank.host);
  }
  if (const std::string warning = slurm::idle_nodes_warning(hosts.size()); !warning.empty()) {
    std::cerr << warning;
    launch.provenance["warnings"] += warning;
  }
}

ExitStatus run_on_rank_zero(const Request& options, MpiWorld& world, ValidationClient& client,
                            const slurm::SupervisorLink& supervisor, Trace& trace) {
  RunEnd& end = trace.end;
  const std::optional<Share> share = options.parsed_share();
  if (options.requeue && !slurm::current_job()) {
    throw SetupError("--requeue works only in a job that sbatch has started");
  }
  const Clock::time_point start = Clock::now();
  const Setup setup = load_setup(options.manifest);
  if (!setup.script.empty()) {
    set_up_hosts(world, client, {setup.script, setup.folder});
  }
  const std::jthread nvml_start([&] {
    if (options.device != "cpu") {
      nvml::cards();
    }
  });
  client.wake_gpus(world.size() == 1 && options.device != "cpu");
  CheckedManifest checked = check_manifest(options.manifest, options.all_overrides(), client);
  Manifest& manifest = checked.manifest;
  if (!print_diagnostics(manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  if (manifest.setup != setup.script) {
    throw SetupError("a manifest with `setup` must be a file that stays as it is, and not a pipe");
  }
  Workload workload{.policy = policy_named(options.policy.value_or(manifest.policy))};
  const std::vector<RankHello> ranks = greet_ranks(world, client, host_for_commands(checked));
  const HostDescription& host = ranks.front().description;
  workload.devices = assign_devices(ranks);
  require_promised_gpus(checked, ranks);
  if (std::ranges::none_of(workload.devices, is_gpu)) {
    refuse_cuda_jobs(manifest, host.why_no_gpu);
  }
  keep_to_shards(workload.devices, host.gpus.size());
  workload.require_gpus_together(checked);
  workload.uses_mps = manifest.mps;
  require_mps(checked, workload);
  if (std::ranges::any_of(host.gpus, &Gpu::is_exclusive)) {
    client.release();  // it may hold the one context, and be given a job on the CPU
  }

  const RunDirectory directory{directory_for(manifest, options.output).root,
                               share ? share->index : -1};
  RunStore store(
      directory, [](const std::string& why) { std::cerr << why + '\n'; }, checked.scanner, share);
  review_earlier_run(checked, options.output, &store.record());
  catch_stop_signals();
  trace.directory = directory.root;
  supervisor.report_directory(directory.root);
  ProfileCache cache = ProfileCache::of_user(host.libtorch_version);
  workload.profiles = &cache;
  workload.directory = directory;
  Launch launch = describe_launch(options, manifest, world, host, workload);
  if (!share) {  // which may be one of several in its allocation
    warn_of_idle_nodes(ranks, launch);
  }
  Launcher launcher(checked, store, launch, workload);
  if (std::optional<UsersCode>& code = users_code()) {
    // The workers of other hosts can read them only there.
    std::filesystem::remove_all(directory.code());
    keep_code(*code, directory.code());
    code->copies = directory.code();
  }
  const std::string title = manifest.name + (share ? ", share " + share->name() : "");
  std::optional<MpiCluster> cluster(std::in_place, world, directory, client.release());
  announce(printable(title), workload, launcher.backlog(), host.why_no_gpu);

  if (options.json) {
    print_json({{"directory", directory.root.string()}, {"jobs", workload.jobs.size()}});
    std::cout.flush();
  }

  views::FinalSummary summary(title, directory.root);
  ExitStatus status = ExitStatus::interrupted;
  try {
    views::ProgressDisplay progress(workload, store);
    end = launcher.lead(*cluster, progress, slurm::seconds_to_work(std::cerr));
    if (end.ending == Ending::finished || end.ending == Ending::too_many_failures) {
      status = launcher.has_failures() ? ExitStatus::job_failed : ExitStatus::finished;
    }
    summary.sum_up(progress, launcher.backlog(), store.record());
  } catch (const std::exception& error) {
    // A full disk, say. What the journal holds is safe, so this is an interruption like another.
    print_error(error);
    status = ExitStatus::interrupted;
  }
  cluster.reset();
  explain_stop(end.ending);
  std::cerr << summary.text(status == ExitStatus::interrupted,
                            std::chrono::duration<double>(Clock::now() - start).count());
  return status;
}

/// Once this rank exits, srun -K1 kills the others, and drops what it has not yet passed on.
ExitStatus leave_unjoined(const std::exception& error, const slurm::SupervisorLink& supervisor) {
  catch_stop_signals();
  print_error(error);
  supervisor.report_status(static_cast<int>(ExitStatus::bad_input));  // or it would requeue the job
  std::this_thread::sleep_for(std::chrono::seconds(1));
  return ExitStatus::bad_input;
}

ExitStatus execute(const Request& options) {
  leave_on_stop_signals();
  undo_default_binding();
  slurm::SupervisorLink supervisor;
  ValidationClient client;
  std::optional<MpiWorld> joined;
  try {
    spare_login_node();
    if (launched_ranks() > 1) {
      client.start_worker();  // first, so that LibTorch loads while MPI starts
    }
    joined.emplace();
  } catch (const std::exception& error) {
    return leave_unjoined(error, supervisor);
  }
  MpiWorld& world = *joined;
  if (world.rank() != 0) {
    return static_cast<ExitStatus>(follow(world, client));
  }
  supervisor.start_heartbeat();
  ExitStatus status = ExitStatus::bad_input;
  try {
    Trace trace;
    status = run_on_rank_zero(options, world, client, supervisor, trace);
    const Ending ending = trace.end.ending;
    const bool is_for_supervisor = ending == Ending::rank_lost && supervisor.is_supervised();
    if (options.requeue && status == ExitStatus::interrupted && ending != Ending::finished &&
        !is_for_supervisor) {
      std::cerr << slurm::requeue_if_due(trace.end,
                                         options.max_rounds.value_or(slurm::kUsualMostRounds),
                                         trace.directory) +
                       '\n';
    }
  } catch (const std::exception& error) {
    // Here and not in main(): once the other ranks exit, the launcher may kill this one.
    print_error(error);
  }
  dismiss_ranks(world, static_cast<int>(status));
  supervisor.report_status(static_cast<int>(status));
  return status;
}

}  // namespace

Command run_command(const std::string& command_line) {
  const auto options = std::make_shared<Request>();
  options->command_line = command_line;
  std::vector<Option> list = options->options();
  list.push_back(
      {"--requeue", &options->requeue, "Under sbatch, requeue the job if time runs out"});
  list.push_back({"--json", &options->json, "Print the run directory as JSON when the run starts"});
  std::vector<Example> examples{
      {"study.yaml", "Run a study, or go on with it"},
      {"study.yaml epochs=1 --output runs/trial", "Try it briefly, in another directory"},
      {"study.yaml --share 0/2", "Run half of it, while another host runs 1/2"},
  };
  return {"run", "Run a manifest's jobs that have not finished", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
