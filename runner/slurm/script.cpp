#include "runner/slurm/script.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>

#include "runner/job/setting_views.h"
#include "runner/slurm/options.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"

namespace packrun::slurm {
namespace {

// Slurm sends the warning up to 30 s earlier still, which must leave a short job some time.
constexpr int64_t kLongestWarningSeconds = 60;
constexpr int64_t kShortestWarningSeconds = 10;
constexpr int64_t kLimitPerWarning = 10;

bool fits_a_line(const std::string& value) {
  return value.find_first_of("\r\n") == std::string::npos;
}

/// sbatch has quoting rules of its own.
std::string directive_value(const std::string& value) {
  std::string text;
  for (size_t i = 0; i < value.size(); ++i) {
    // It takes the words hetjob and packjob for separators, even in quotes.
    const bool splits_word = i > 0 && ::strchr("tkTK", value[i - 1]) != nullptr &&
                             ::strncasecmp(&value[i], "job", 3) == 0;
    text += value[i] == '"' || value[i] == '\\' || splits_word ? "\\" : "";
    text += value[i];
  }
  return text.find_first_of(" \t\v\f'#\\") == std::string::npos ? text : '"' + text + '"';
}

std::string warning_signal(const SbatchOptions& options) {
  const auto time = options.find("time");
  const int64_t limit = time != options.end() ? sbatch_seconds(time->second).value_or(0) : 0;
  return fmt::format("B:USR1@{}",
                     limit == 0 ? kLongestWarningSeconds
                                : std::clamp(limit / kLimitPerWarning, kShortestWarningSeconds,
                                             kLongestWarningSeconds));
}

bool has_any(const SbatchOptions& options, const Words& names) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return options.contains(name); });
}

}  // namespace

std::string Script::text() const {
  std::string text = "#!/bin/bash\n# Written by packrun submit.\n";
  for (const auto& [name, value] : options) {
    if (fits_a_line(value)) {
      text +=
          fmt::format("#SBATCH --{}{}{}\n", name, value.empty() ? "" : "=", directive_value(value));
    } else {
      text +=
          fmt::format("# --{} holds a line break, so it goes on sbatch's command line.\n", name);
    }
  }
  text += fmt::format("\ncd {} || exit 2\n", quote_for_shell(folder));
  for (const auto& [name, value] : variables) {
    text += fmt::format("export {}={}\n", quote_for_shell(name), quote_for_shell(value));
  }
  return text + "exec " + shell_command(command) +
         (shares > 0 ? fmt::format(" --share=\"$SLURM_ARRAY_TASK_ID\"/{}\n", shares) : "\n");
}

Words Script::other_options() const {
  Words words;
  for (const auto& [name, value] : options) {
    if (!fits_a_line(value)) {
      words.push_back(fmt::format("--{}={}", name, value));
    }
  }
  return words;
}

SbatchOptions options_for(const Manifest& manifest, const std::filesystem::path& log_folder) {
  SbatchOptions options = manifest.slurm;
  const char* number = options.contains("array") ? "%A_%a" : "%j";
  options.try_emplace("job-name", printable(manifest.name));
  options.try_emplace("output",
                      sbatch_file_pattern(log_folder.string(),
                                          default_log(log_folder, number).filename().string()));
  options.try_emplace("open-mode", "append");
  options.try_emplace("signal", warning_signal(options));
  if (!options.contains("no-requeue")) {
    options.try_emplace("requeue");
  }
  int64_t threads = 1;
  int gpus = 0;
  const auto provide_for = [&](const Job& job) {
    threads = std::max(threads, job.settings.get<int64_t>("threads"));
    const DeviceRequest request(job.settings);
    gpus =
        std::max(gpus, request.type == DeviceRequest::Type::cuda ? std::max(request.gpus, 1) : 0);
  };
  std::ranges::for_each(manifest.jobs, provide_for);
  for (const auto& [index, deferred] : manifest.selections.deferred) {
    std::ranges::for_each(deferred.examples, provide_for);
  }
  // A whole node comes with all that it has.
  if (threads > 1 && !has_any(options, {"cpus-per-task", "cpus-per-gpu", "exclusive"})) {
    options["cpus-per-task"] = std::to_string(threads);
  }
  if (gpus > 0 && !asks_for_gpus(options) && !has_any(options, {"gres", "exclusive"})) {
    options["gres"] = "gpu:" + std::to_string(gpus);
  }
  return options;
}

std::filesystem::path default_log(const std::filesystem::path& log_folder,
                                  const std::string& number) {
  const bool can_expand = log_folder.native().find('\\') == std::string::npos;
  return log_folder / (can_expand ? "slurm-" + number + ".out" : "slurm.out");
}

}  // namespace packrun::slurm
