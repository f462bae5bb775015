#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <unordered_map>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/node/worker_log.h"
#include "runner/protocol/job_output.h"
#include "runner/record/run_reader.h"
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
  bool json = false;
};

std::vector<std::string> log_names(const RunDirectory& directory) {
  std::vector<std::string> names;
  if (fs::is_directory(directory.logs())) {
    for (const fs::directory_entry& entry : fs::directory_iterator(directory.logs())) {
      if (entry.is_regular_file()) {
        names.push_back(entry.path().filename());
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

void print_files(const RunDirectory& directory, bool as_json) {
  const std::vector<std::string> names = log_names(directory);
  if (as_json) {
    print_json(list_of(names, [&](const std::string& name) -> Json {
      return {{"file", name}, {"text", read_file(directory.logs() / name)}};
    }));
    return;
  }
  for (const std::string& name : names) {
    print_output(name, read_file(directory.logs() / name));
  }
  if (names.empty()) {
    std::cerr << "No worker has printed anything.\n";
  }
}

using Outputs = std::unordered_map<std::string, std::string>;

/// Fills in the output of each id that `outputs` has.
void gather(const RunDirectory& directory, Outputs& outputs) {
  for (const std::string& name : log_names(directory)) {
    const std::string log = read_file(directory.logs() / name);
    for (std::string_view rest = log; !rest.empty();) {
      const auto [id, text] = split_job_tag(take_line(rest));
      if (const auto output = outputs.find(std::string(id)); output != outputs.end()) {
        output->second.append(text).append(text.ends_with('\n') ? "" : "\n");
      }
    }
    if (log.size() >= WorkerLog::kMostFileBytes) {
      std::cerr << fmt::format("note: {} is full, so later output of that worker is missing\n",
                               printable(name));
    }
  }
}

std::string error_of(const record::JobRecord& job) {
  return job.result ? job.result->outcome.error : "";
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
  if (const record::JobRecord& job = *jobs.front(); jobs.size() == 1 && !error_of(job).empty()) {
    std::cerr << fmt::format("{}: {}\n", name_of(job.state()), harmless(error_of(job)));
  }
}

ExitStatus execute(const LogsOptions& options) {
  const RunDirectory directory{options.directory};
  if (options.job) {
    print_jobs(record::RunReader(directory, record::Detail::jobs), options);
  } else {
    record::require_run_directory(directory);
    print_files(directory, options.json);
  }
  return ExitStatus::finished;
}

}  // namespace

Command logs_command() {
  const auto options = std::make_shared<LogsOptions>();
  std::vector<Option> list{
      {"DIR", &options->directory, "A run directory, finished or not"},
      {"[JOB]", &options->job, "An id, its start, or a name; without it, every worker's log"},
      {"--json", &options->json, "Print the output as JSON"},
  };
  std::vector<Example> examples{
      {"runs/study", "Read all that the workers printed"},
      {"runs/study fit", "Read what the jobs named fit printed"},
  };
  return {"logs", "Print what a job printed", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
