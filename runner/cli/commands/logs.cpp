#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <thread>
#include <unordered_map>
#include <utility>

#include "runner/cli/command.h"
#include "runner/cli/growing_files.h"
#include "runner/cli/json_output.h"
#include "runner/cli/status_source.h"
#include "runner/node/worker_log.h"
#include "runner/protocol/job_output.h"
#include "runner/record/run_reader.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/terminal.h"
#include "runner/views/explain/explanation.h"
#include "runner/views/status/job_labels.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

struct LogsOptions {
  std::string directory;
  std::optional<std::string> job;
  bool follow = false;
  bool json = false;
};

/// Relative to the folder of the logs, in which each share has one of its own.
std::vector<std::string> log_names(const RunDirectory& directory) {
  std::vector<std::string> names;
  if (fs::is_directory(directory.logs())) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory.logs())) {
      if (entry.is_regular_file()) {
        names.push_back(entry.path().lexically_relative(directory.logs()));
      }
    }
  }
  std::ranges::sort(names, natural_less);
  return names;
}

/// Keeps line feeds and tabs, and spells out whatever else would control a terminal.
std::string harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\n\t"), text.size());
    shown.append(printable(text.substr(0, end))).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return shown;
}

/// A file or a pipe gets the bytes as they were printed.
void print_output(const std::string& heading, const std::string& text) {
  if (!heading.empty()) {
    std::cout << Painter(STDOUT_FILENO)(Style::bold, "==> " + printable(heading) + " <==") << '\n';
  }
  std::cout << (::isatty(STDOUT_FILENO) != 0 ? harmless(text) : text)
            << (text.empty() || text.ends_with('\n') ? "" : "\n") << std::flush;
}

struct LogFile {
  std::string name;
  fs::path path;
};

/// Slurm's come first, since they say why a run has not started.
std::vector<LogFile> all_logs(const RunDirectory& directory) {
  std::vector<LogFile> logs;
  for (const fs::path& path : slurm_logs(directory)) {
    logs.push_back({path.lexically_relative(directory.root), path});
  }
  for (const std::string& name : log_names(directory)) {
    logs.push_back({name, directory.logs() / name});
  }
  return logs;
}

void print_files(const RunDirectory& directory, bool as_json) {
  const std::vector<LogFile> logs = all_logs(directory);
  if (as_json) {
    print_json(list_of(logs, [&](const LogFile& log) -> Json {
      return {{"file", log.name}, {"text", read_file(log.path)}};
    }));
    return;
  }
  for (const LogFile& log : logs) {
    print_output(log.name, read_file(log.path));
  }
  if (logs.empty()) {
    std::cerr << "No worker has printed anything.\n";
  }
}

using Outputs = std::unordered_map<std::string, std::string>;

/// Adds to the output of each id that `outputs` has.
void sort_out(const fs::path& name, std::string_view log, Outputs& outputs) {
  // A command has a log of its own.
  if (const auto own = outputs.find(name.stem()); own != outputs.end()) {
    own->second += log;
    return;
  }
  while (!log.empty()) {
    const auto [id, text] = split_job_tag(take_line(log));
    if (const auto output = outputs.find(std::string(id)); output != outputs.end()) {
      output->second.append(text).append(text.ends_with('\n') ? "" : "\n");
    }
  }
}

void gather(const RunDirectory& directory, Outputs& outputs) {
  for (const std::string& name : log_names(directory)) {
    const std::string log = read_file(directory.logs() / name);
    sort_out(name, log, outputs);
    if (fs::path(name).filename().native().starts_with("rank") &&
        log.size() >= WorkerLog::kMostFileBytes) {
      std::cerr << fmt::format("note: {} is full, so later output of that worker is missing\n",
                               printable(name));
    }
  }
}

std::string error_of(const record::JobRecord& job) {
  return job.result ? job.result->outcome.error : "";
}

void print_error_of(const record::JobRecord& job) {
  if (!error_of(job).empty()) {
    std::cerr << fmt::format("{}: {}\n", name_of(job.state()), harmless(error_of(job)));
  }
}

void print_jobs(const record::RunReader& run, const LogsOptions& options) {
  run.require_launch();
  const std::vector<const record::JobRecord*> jobs =
      views::Explainer(run.record()).select(options.job.value());
  Outputs outputs;
  views::JobLabels labels;
  for (const record::JobRecord* each : jobs) {
    outputs[each->job.id];
    labels.add(each->job);
  }
  gather(run.directory(), outputs);
  if (options.json) {
    print_json(list_of(jobs, [&](const record::JobRecord* each) -> Json {
      return {{"id", each->job.id},
              {"name", each->job.name},
              {"state", name_of(each->state())},
              {"error", error_of(*each)},
              {"text", outputs[each->job.id]}};
    }));
    return;
  }
  if (std::ranges::all_of(outputs, [](const auto& entry) { return entry.second.empty(); })) {
    std::cerr << (jobs.size() == 1 ? "The job has printed nothing.\n"
                                   : "None of these jobs has printed anything.\n");
  }
  for (const record::JobRecord* each : jobs) {
    if (const std::string& text = outputs[each->job.id]; !text.empty()) {
      print_output(jobs.size() > 1 ? fmt::format("{} ({})", labels(each->job), each->job.id) : "",
                   text);
    }
  }
  if (jobs.size() == 1) {
    print_error_of(*jobs.front());
  }
}

/// Prints the logs as they grow, with a heading wherever their source changes.
class LogFollower {
 public:
  explicit LogFollower(const LogsOptions& options)
      : options_(options), directory_{options.directory}, source_(directory_) {}

  /// Until the run, or each job that was asked for, has ended.
  void follow() {
    for (bool is_over = false; !is_over && std::cout;) {
      // First, so that nothing is added after the last look.
      const views::RunState state = read_state();
      is_over = state != views::RunState::running && state != views::RunState::queued;
      if (!options_.job) {
        for (const LogFile& log : all_logs(directory_)) {
          print(log.name, files_.news_of(log.path, is_over), true);
        }
      } else if (const record::RunReader* run = source_.run();
                 run != nullptr && (is_over || !run->record().listed().empty())) {
        is_over = print_news_of_jobs(run->record(), state, is_over);
      }
      if (!is_over) {
        std::this_thread::sleep_for(source_.pause());
      }
    }
  }

 private:
  views::RunState read_state() {
    try {
      return source_.read().state;
    } catch (const SetupError&) {
      // Slurm's log says why the job ended before a run began.
      if (options_.job || !record::has_yet_to_start(directory_) || slurm_logs(directory_).empty()) {
        throw;
      }
      return views::RunState::dead;
    }
  }

  /// Returns whether there will be no more.
  bool print_news_of_jobs(const record::Record& record, views::RunState state, bool is_over) {
    const std::vector<const record::JobRecord*> jobs =
        views::Explainer(record).select(options_.job.value());
    const auto has_ended = [](const record::JobRecord* job) {
      return job->result && !job->is_requeued;
    };
    // A queued launch may run them again.
    is_over =
        is_over || (state == views::RunState::running && std::ranges::all_of(jobs, has_ended));
    views::JobLabels labels;
    Outputs outputs;
    for (const record::JobRecord* job : jobs) {
      labels.add(job->job);
      outputs[job->job.id];
    }
    for (const std::string& name : log_names(directory_)) {
      sort_out(name, files_.news_of(directory_.logs() / name, is_over), outputs);
    }
    for (const record::JobRecord* job : jobs) {
      if (const std::string& text = outputs[job->job.id]; !text.empty()) {
        print(options_.json ? job->job.id : fmt::format("{} ({})", labels(job->job), job->job.id),
              text, jobs.size() > 1);
      }
    }
    if (is_over && jobs.size() == 1 && !options_.json) {
      print_error_of(*jobs.front());
    }
    return is_over;
  }

  void print(const std::string& source, const std::string& text, bool wants_heading) {
    if (text.empty()) {
      return;
    }
    if (options_.json) {
      print_json({{options_.job ? "id" : "file", source}, {"text", text}}, /*indent=*/-1);
      std::cout.flush();
    } else {
      const bool is_new = std::exchange(last_source_, source) != source;
      print_output(wants_heading && is_new ? source : "", text);
    }
  }

  const LogsOptions& options_;
  RunDirectory directory_;
  StatusSource source_;
  GrowingFiles files_;
  std::string last_source_;
};

ExitStatus execute(const LogsOptions& options) {
  const RunDirectory directory{options.directory};
  if (options.follow) {
    LogFollower(options).follow();
  } else if (options.job) {
    print_jobs(record::RunReader(directory, record::Detail::jobs), options);
  } else {
    if (slurm_logs(directory).empty()) {
      record::require_run_directory(directory);
    }
    print_files(directory, options.json);
  }
  return ExitStatus::finished;
}

}  // namespace

Command logs_command() {
  const auto options = std::make_shared<LogsOptions>();
  std::vector<Option> list{
      {"DIR", &options->directory, "A run directory, finished or not"},
      {"[JOB]", &options->job, "An id, its start, or a name; without it, every log"},
      {"--follow", &options->follow, "Go on printing until the job, or the run, has ended"},
      {"--json", &options->json, "Print the output as JSON; with --follow, a line for each part"},
  };
  std::vector<Example> examples{
      {"runs/study", "Read all that the workers printed"},
      {"runs/study fit", "Read what the jobs named fit printed"},
      {"runs/study --follow", "Watch a run's output, from the queue to its end"},
  };
  return {"logs", "Print what a job printed", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
