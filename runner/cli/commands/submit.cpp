#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <thread>

#include "runner/cli/earlier_run.h"
#include "runner/cli/growing_files.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/cli/run_options.h"
#include "runner/cli/slurm_jobs.h"
#include "runner/coordinator/job_split.h"
#include "runner/coordinator/workload.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/node/code_copies.h"
#include "runner/record/journal_mark.h"
#include "runner/record/run_reader.h"
#include "runner/slurm/options.h"
#include "runner/slurm/queue.h"
#include "runner/slurm/script.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "runner/support/python.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

struct SubmitOptions {
  RunOptions run;
  Words for_sbatch;
  std::optional<int64_t> array;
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

/// Adds the user's modules to what is frozen, and the interpreter to the script.
Lookups with_frozen_code(const Manifest& manifest, const fs::path& folder, slurm::Script& script) {
  Lookups lookups = manifest.lookups;
  if (users_code()) {
    lookups.code = freeze_code(*users_code(), manifest.jobs, folder);
    const std::string python = python_interpreter();
    script.variables["PACKRUN_PYTHON"] =
        fs::absolute(python.find('/') == std::string::npos ? find_on_path(python).value_or(python)
                                                           : fs::path(python));
  }
  return lookups;
}

/// Says now what the job would say only after its wait in the queue.
void check_devices(const Manifest& manifest, const SbatchOptions& options,
                   ValidationClient& client) {
  const bool could_use_gpu = std::ranges::any_of(manifest.jobs, [](const Job& job) {
    return DeviceRequest(job.settings).type != DeviceRequest::Type::cpu;
  });
  const bool asks_for_gpus = slurm::asks_for_gpus(options);
  if (could_use_gpu && asks_for_gpus) {
    const HostDescription host = client.describe_host();
    if (host.gpus.empty() && host.cuda_version.empty()) {
      throw SetupError(
          "the job asks for GPUs, but this packrun was built without CUDA. Build it again with "
          "PACKRUN_CUDA=ON set, which needs no GPU");
    }
  } else if (could_use_gpu && !options.contains("exclusive")) {
    std::cerr << "note: `slurm:` asks for no GPU, so the jobs may run on the CPU; add `gpus: 1`\n";
  } else if (!could_use_gpu && asks_for_gpus) {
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

/// The user's options: those after `--` over the manifest's, and those over the SBATCH_ variables.
SbatchOptions chosen_options(const SbatchOptions& block, const SbatchOptions& typed) {
  SbatchOptions chosen =
      slurm::overlaid(slurm::options_in_environment(), slurm::overlaid(block, typed));
  for (const auto& [name, variable] : slurm::option_variables()) {
    const std::string value = text_variable(variable.c_str());
    const auto taken = chosen.find(name);
    if (!value.empty() &&
        (taken == chosen.end() || (!taken->second.empty() && taken->second != value))) {
      std::cerr << printable(fmt::format("note: {}={} is not used", variable, value)) + '\n';
    }
  }
  return chosen;
}

/// No more than can have work, since each waits in the queue for an allocation.
int64_t share_count(const Manifest& manifest, int64_t wanted) {
  const std::vector<size_t> leaders = inseparable_jobs(manifest);
  const auto parts = std::ssize(std::set(leaders.begin(), leaders.end()));
  if (parts >= wanted || !manifest.awaited_file.empty()) {  // a glob may yet give more jobs
    return wanted;
  }
  std::cerr << fmt::format(
      "note: the array gets {}, since the jobs fall into no more parts that neither "
      "depend on nor compete with each other\n",
      counted(static_cast<size_t>(parts), "task"));
  return parts;
}

void check_place(const fs::path& directory) {
  const fs::path real = fs::weakly_canonical(directory);
  const auto is_under = [&](const std::string& folder) {
    return !folder.empty() && (real / "").native().starts_with((fs::path(folder) / "").native());
  };
  if (is_under("/dev/shm") || is_under("/run/user") || is_under(text_variable("SLURM_TMPDIR"))) {
    throw SetupError(printable(fmt::format(
        "only this host sees {}. Choose an --output on a file system that all the nodes share",
        directory.string())));
  }
  if (is_under("/tmp") || is_under("/var/tmp")) {
    std::cerr << printable(fmt::format("note: the job fails unless its nodes see this host's {}",
                                       directory.string())) +
                     '\n';
  }
}

/// Throws SetupError if the new job would find the directory taken, or be overtaken by an older
/// one. Returns the numbers of those that it may be queued behind.
Words require_idle(const RunDirectory& directory, bool has_dependency) {
  const record::Record record = fs::exists(directory.journal())
                                    ? record::read_record(directory, record::Detail::jobs)
                                    : record::Record();
  std::vector<QueuedJob> queued = queued_jobs(directory, record);
  // After scancel, a job has up to KillWait to save its state.
  const auto is_ending = [](const QueuedJob& job) { return job.status.state == "COMPLETING"; };
  for (int looks = 0; looks < 60 && std::ranges::any_of(queued, is_ending); ++looks) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    queued = queued_jobs(directory, record);
  }
  std::string obstacle = queued.empty() ? "" : describe(queued);
  for (const record::LockHolder& holder : record::find_lock_holders(directory)) {
    // The lock of a job that Slurm has killed looks alive for a while.
    const auto has_ended = [&] {
      return !holder.slurm_job.empty() &&
             std::ranges::all_of(slurm::statuses_of({holder.slurm_job}),
                                 &slurm::JobStatus::is_over);
    };
    if (obstacle.empty() && holder.is_alive && !has_ended()) {
      obstacle = holder.description() + " is running it";
    }
  }
  if (!obstacle.empty() && !has_dependency) {
    const std::string path = short_path(directory.root);
    throw SetupError(
        printable(fmt::format("{} is in use ({}), so nothing was submitted. End that first with "
                              "`packrun cancel {}`, wait "
                              "for it, or choose another --output",
                              path, obstacle, quote_for_shell(path))));
  }
  Words numbers;
  for (const QueuedJob& job : queued) {
    numbers.push_back(job.id.number);
  }
  return numbers;
}

/// Without what was meant only once.
std::string command_to_go_on(const SubmitOptions& options) {
  RunOptions run = options.run;
  run.rerun = run.retry_failed = false;
  Words words{this_program(), "submit"};
  std::ranges::copy(arguments_for(run), std::back_inserter(words));
  if (options.array) {
    words.push_back(fmt::format("--array={}", *options.array));
  }
  SbatchOptions typed = slurm::options_in(options.for_sbatch);
  for (const char* name : {"begin", "dependency", "hold"}) {
    typed.erase(name);
  }
  words.insert(words.end(), typed.empty() ? 0 : 1, "--");
  for (const auto& [name, value] : typed) {
    words.push_back(fmt::format("--{}{}{}", name, value.empty() ? "" : "=", value));
  }
  return shell_command(words);
}

ExitStatus status_after(const slurm::JobStatus& end) {
  if (end.state == "COMPLETED") {
    return ExitStatus::finished;
  }
  const auto status = static_cast<ExitStatus>(end.state == "FAILED" ? end.exit_status : 0);
  return status == ExitStatus::job_failed || status == ExitStatus::bad_input
             ? status
             : ExitStatus::interrupted;
}

/// The tasks of an array end as the worst of them does.
ExitStatus wait_for_job(const slurm::JobId& job, const std::set<fs::path>& logs,
                        const fs::path& directory, Json& report) {
  std::cerr << printable(fmt::format(
                   "Waiting. Ctrl-C ends only the wait, and `packrun cancel {}` the job.",
                   quote_for_shell(short_path(directory)))) +
                   '\n';
  GrowingFiles files;
  const auto copy_news = [&](bool is_last) {
    for (const fs::path& log : logs) {
      std::cerr << files.news_of(log, is_last);
    }
  };
  const std::vector<slurm::JobStatus> ends = slurm::watch(
      job, [&] { copy_news(false); }, std::cerr);
  copy_news(true);
  const auto worst = std::ranges::max_element(ends, {}, status_after);
  const bool is_known = worst != ends.end() && worst->is_over();
  std::cerr << fmt::format("Slurm job {} has ended: {}\n", job.number,
                           is_known ? worst->state : "Slurm no longer knows how");
  if (!is_known) {
    return ExitStatus::interrupted;
  }
  report["state"] = worst->state;
  report["restarts"] = std::ranges::max(ends, {}, &slurm::JobStatus::restarts).restarts;
  const auto exists = [](const fs::path& log) { return fs::exists(log); };
  if (worst->state == "FAILED" && !logs.empty() && std::ranges::none_of(logs, exists)) {
    print_error(SetupError(printable(directory.string()) + ": " + kNoLogAdvice));
    return ExitStatus::bad_input;
  }
  return status_after(*worst);
}

ExitStatus hand_to_slurm(const SubmitOptions& options, const Manifest& manifest,
                         const slurm::Script& script, const RunDirectory& directory, Json& report) {
  const fs::path folder = directory.submission().parent_path();
  Words arguments = script.other_options();
  arguments.push_back(keep(folder, ".sbatch", script.text()));
  std::optional<record::RunLock> turn(std::in_place, folder);  // against a twin of this command
  Words earlier = require_idle(directory, script.options.contains("dependency"));
  const slurm::JobId job = slurm::submit(arguments);
  const bool has_log_elsewhere =
      manifest.slurm.contains("output") || manifest.slurm.contains("error");
  write_submission(directory, {job, std::move(earlier), command_to_go_on(options), script.folder,
                               has_log_elsewhere});
  turn.reset();
  report["job_id"] = job.number;
  report["cluster"] = job.cluster.empty() ? Json() : Json(job.cluster);
  std::cout << (options.json ? "" : job.number + '\n') << std::flush;
  std::cerr << fmt::format(
      "{}: submitted {} as Slurm job {}{}\n", printable(manifest.name),
      counted(manifest.jobs.size(), "job"), job.number,
      options.array ? ", in " + counted(static_cast<size_t>(script.shares), "share") : "");
  std::set<fs::path> logs;
  if (!has_log_elsewhere) {
    for (int64_t share = 0; share < std::max<int64_t>(script.shares, 1); ++share) {
      logs.insert(slurm::default_log(
          folder, options.array ? fmt::format("{}_{}", job.number, share) : job.number));
    }
    report["log"] = logs.begin()->string();
  }
  if (options.wait) {
    return wait_for_job(job, logs, directory.root, report);
  }
  std::cerr << "To follow it: packrun status --watch " +
                   quote_for_shell(short_path(directory.root)) + '\n';
  return ExitStatus::finished;
}

ExitStatus execute(const SubmitOptions& options) {
  if (options.print && options.wait) {
    throw SetupError("--print submits nothing, so there is nothing to --wait for");
  }
  const SbatchOptions typed = slurm::options_in(options.for_sbatch);
  ValidationClient client;
  CheckedManifest checked = check_manifest(options.run.manifest, options.run.all_overrides(),
                                           client, Purpose::submission);
  Manifest& manifest = checked.manifest;
  if (!print_diagnostics(manifest.diagnostics)) {
    return ExitStatus::bad_input;
  }
  if (!checked.why_untried.empty()) {
    std::cerr << "note: the jobs will be tried on their data in the allocation, since " +
                     printable(checked.why_untried) + '\n';
  }
  policy_named(options.run.policy.value_or(manifest.policy));
  if (!options.print && !find_on_path("sbatch")) {
    throw SetupError(
        "there is no sbatch on PATH. Submit from a login node, or use `packrun run` here; --print "
        "shows the script");
  }
  review_earlier_run(checked, options.run.output);
  const fs::path directory = directory_for(manifest, options.run.output).root;
  check_place(directory);
  const fs::path folder = directory / "slurm";
  manifest.slurm = chosen_options(manifest.slurm, typed);
  const int64_t shares = options.array ? share_count(manifest, *options.array) : 0;
  if (options.array) {
    manifest.slurm["array"] = fmt::format("0-{}", shares - 1);
  }
  slurm::Script script{.options = slurm::options_for(manifest, folder),
                       .folder = fs::current_path(),
                       .variables = variables_starting("PACKRUN_"),
                       .command = {this_program(), "batch"},
                       .shares = shares};
  if (options.array) {
    script.variables[kSplitVariable] =
        fs::exists(RunDirectory{directory}.journal()) ? record::journal_mark({directory}) : "new";
  }
  check_devices(manifest, script.options, client);
  client.release();

  RunOptions run = options.run;
  run.output = directory;
  run.manifest =
      keep(folder, kFrozenExtension,
           freeze({manifest.file, manifest.text, with_frozen_code(manifest, folder, script)}));
  std::ranges::copy(arguments_for(run), std::back_inserter(script.command));
  make_log_folders(manifest.slurm);
  Json report{{"job_id", nullptr},
              {"cluster", nullptr},
              {"jobs", manifest.jobs.size()},
              {"shares", options.array ? Json(shares) : Json()},
              {"directory", directory.string()},
              {"frozen_manifest", run.manifest},
              {"script", script.text()},
              {"log", nullptr},
              {"state", nullptr},
              {"restarts", nullptr}};
  const ExitStatus status = options.print
                                ? ExitStatus::finished
                                : hand_to_slurm(options, manifest, script, {directory}, report);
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
  std::erase_if(list, [](const Option& option) { return option.name() == "--share"; });
  list.insert(list.end(),
              {{"[-- OPTION...]", &options->for_sbatch,
                "Options for sbatch, over the manifest's, as in -- --time=2h"},
               {"--array N", &options->array, "Split the run among N allocations",
                Option::Range{1, kMostShares}},
               {"--print", &options->print, "Print the script, and do not submit it"},
               {"--wait", &options->wait, "Show the job's output, and exit with the run's status"},
               {"--json", &options->json, "Print the job's id and files as JSON"}});
  std::vector<Example> examples{
      {"study.yaml", "Queue a study, with what its `slurm:` block asks for"},
      {"study.yaml epochs=1 --output runs/trial --wait", "Try it briefly, and wait for the end"},
      {"study.yaml --array 4", "Spread it over four allocations"},
      {"study.yaml --print", "See the script first"},
  };
  return {"submit", "Check a manifest, freeze it, and submit it to Slurm", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
