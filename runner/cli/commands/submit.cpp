#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "runner/cli/earlier_run.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/cli/run_options.h"
#include "runner/coordinator/workload.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/record/fact_file.h"
#include "runner/slurm/queue.h"
#include "runner/slurm/script.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

struct SubmitOptions {
  RunOptions run;
  bool print = false;
  bool wait = false;
  bool json = false;
};

/// Named by its contents, so that a later submission never replaces a queued one's file.
fs::path keep(const fs::path& folder, std::string_view extension, const std::string& contents) {
  fs::path file = folder / stable_hash(contents).append(extension);
  fs::create_directories(folder);
  replace_file(file, contents);
  return file;
}

/// Says now what the job would say only after its wait in the queue.
void check_devices(const CheckedManifest& checked, const SbatchOptions& options,
                   ValidationClient& client) {
  const bool could_use_gpu = std::ranges::any_of(checked.needs, &JobNeeds::on_gpu);
  const bool asks_for_gpus = slurm::asks_for_gpus(options);
  if (could_use_gpu && asks_for_gpus) {
    const HostDescription host = client.describe_host();
    if (host.gpus.empty() && host.cuda_version.empty()) {
      throw SetupError(
          "the job asks for GPUs, but this packrun was built without CUDA. Build it with "
          "`PACKRUN_CUDA=ON scripts/build`, which needs no GPU");
    }
  } else if (could_use_gpu) {
    std::cerr << "note: `slurm:` asks for no GPU, so the jobs may run on the CPU; add `gpus: 1`\n";
  } else if (asks_for_gpus) {
    std::cerr << "warning: `slurm:` asks for GPUs, but every job has `device: cpu`\n";
  }
}

/// Slurm ends a job whose log cannot be opened, and has nowhere to say why.
void make_log_folders(const SbatchOptions& chosen) {
  for (const char* name : {"output", "error"}) {
    if (const auto pattern = chosen.find(name); pattern != chosen.end()) {
      if (const std::optional<std::string> folder = sbatch_folder_of(pattern->second)) {
        fs::create_directories(*folder);
      }
    }
  }
}

ExitStatus status_after(const std::optional<slurm::JobStatus>& end) {
  if (end && end->state == "COMPLETED") {
    return ExitStatus::finished;
  }
  const auto status = static_cast<ExitStatus>(end && end->state == "FAILED" ? end->exit_status : 0);
  return status == ExitStatus::job_failed || status == ExitStatus::bad_input
             ? status
             : ExitStatus::interrupted;
}

ExitStatus wait_for_job(const slurm::JobId& job, const std::optional<fs::path>& log, Json& report) {
  std::cerr << fmt::format("Waiting. Ctrl-C ends only the wait, and `scancel {}` the job.\n",
                           job.number);
  const std::optional<slurm::JobStatus> end = slurm::watch(job, log, std::cerr);
  std::cerr << fmt::format("Slurm job {} has ended: {}\n", job.number,
                           end ? end->state : "Slurm no longer knows how");
  if (end) {
    report["state"] = end->state;
    report["restarts"] = end->restarts;
  }
  return status_after(end);
}

ExitStatus execute(const SubmitOptions& options) {
  if (options.print && options.wait) {
    throw SetupError("--print submits nothing, so there is nothing to --wait for");
  }
  ValidationClient client;
  const CheckedManifest checked =
      check_manifest(options.run.manifest, options.run.all_overrides(), client);
  const Manifest& manifest = checked.manifest;
  if (!print_diagnostics(manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  policy_named(options.run.policy.value_or(manifest.policy));
  if (!options.print && !find_on_path("sbatch")) {
    throw SetupError(
        "there is no sbatch on PATH. Submit from a login node, or use `packrun run` here; --print "
        "shows the script");
  }
  review_earlier_run(checked, options.run.output);
  const fs::path directory = directory_for(manifest, options.run.output).root;
  const fs::path folder = directory / "slurm";
  slurm::Script script{.options = slurm::options_for(manifest, folder),
                       .folder = fs::current_path(),
                       .variables = variables_starting("PACKRUN_"),
                       .command = {this_program(), "batch"}};
  check_devices(checked, script.options, client);
  client.release();

  RunOptions run = options.run;
  run.output = directory;
  run.manifest =
      keep(folder, kFrozenExtension, freeze({manifest.file, manifest.text, manifest.lookups}));
  std::ranges::copy(arguments_for(run), std::back_inserter(script.command));
  make_log_folders(manifest.slurm);
  Json report{{"job_id", nullptr},
              {"cluster", nullptr},
              {"jobs", manifest.jobs.size()},
              {"directory", directory.string()},
              {"frozen_manifest", run.manifest},
              {"script", script.text()},
              {"log", nullptr},
              {"state", nullptr},
              {"restarts", nullptr}};
  ExitStatus status = ExitStatus::finished;
  if (!options.print) {
    Words arguments = script.other_options();
    arguments.push_back(keep(folder, ".sbatch", script.text()));
    const slurm::JobId job = slurm::submit(arguments);
    record::write_fleeting_file(RunDirectory{directory}.submission(),
                                record::fact_text({{"cluster", job.cluster}, {"job", job.number}}));
    report["job_id"] = job.number;
    report["cluster"] = job.cluster.empty() ? Json() : Json(job.cluster);
    std::cout << (options.json ? "" : job.number + '\n') << std::flush;
    std::cerr << fmt::format("{}: submitted {} as Slurm job {}\n", printable(manifest.name),
                             counted(manifest.jobs.size(), "job"), job.number);
    std::optional<fs::path> log;
    if (!manifest.slurm.contains("output") && !manifest.slurm.contains("error")) {
      log = slurm::default_log(folder, job.number);
      report["log"] = log->string();
    }
    if (options.wait) {
      status = wait_for_job(job, log, report);
    } else {
      std::cerr << "To follow it: packrun status --watch " +
                       quote_for_shell(short_path(directory)) + '\n';
    }
  }
  if (options.json) {
    print_json(report);
  } else if (options.print) {
    std::cout << script.text();
  }
  return status;
}

}  // namespace

Command submit_command() {
  const auto options = std::make_shared<SubmitOptions>();
  std::vector<Option> list = options->run.options();
  list.insert(list.end(),
              {{"--print", &options->print, "Print the script, and do not submit it"},
               {"--wait", &options->wait, "Show the job's output, and exit with the run's status"},
               {"--json", &options->json, "Print the job's id and files as JSON"}});
  std::vector<Example> examples{
      {"study.yaml", "Queue a study, with what its `slurm:` block asks for"},
      {"study.yaml epochs=1 --output runs/trial --wait", "Try it briefly, and wait for the end"},
      {"study.yaml --print", "See the script first"},
  };
  return {"submit", "Check a manifest, freeze it, and submit it to Slurm", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
