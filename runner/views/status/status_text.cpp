#include "runner/views/status/status_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runner/job/comparability.h"
#include "runner/results/query/ranking.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/table.h"
#include "runner/support/text/units.h"

namespace packrun::views {
namespace {

constexpr size_t kMostCauses = 5;
constexpr size_t kMostErrorLines = 3;
constexpr size_t kMostErrorBytes = 400;
constexpr size_t kMostLanes = 16;  // over all devices

std::string since(double time, double now) {
  return format_duration(std::max(0.0, now - time));
}

std::string error_text(std::string_view error) {
  const std::vector<std::string_view> lines = lines_of(error.substr(0, kMostErrorBytes));
  std::string text;
  for (size_t index = 0; index < std::min(lines.size(), kMostErrorLines); ++index) {
    text += "    " + printable(lines[index]) + '\n';
  }
  return lines.size() <= kMostErrorLines && error.size() <= kMostErrorBytes ? text
                                                                            : text + "    ...\n";
}

std::string failures_text(const std::vector<Failure>& failures, const Painter& paint) {
  std::string text = paint(Style::red, "Failures, the most recent first:") + '\n';
  for (size_t index = 0; index < std::min(failures.size(), kMostCauses); ++index) {
    const auto& [jobs, latest, error, time] = failures[index];
    text += fmt::format("  {}{} {} ({}):\n{}", counted(jobs, "job"), jobs > 1 ? ", such as" : ",",
                        printable(latest.label), printable(latest.id), error_text(error));
  }
  if (failures.size() > kMostCauses) {
    text += fmt::format("  and {}\n", counted(failures.size() - kMostCauses, "other cause"));
  }
  return text;
}

std::string headline(const RunStatus& status, const Painter& paint) {
  const std::string word = name_of(status.state);
  switch (status.state) {
    case RunState::running:
      if (status.live_shares > 0) {
        return fmt::format("{} in {} of {}{}", paint(Style::green, word), status.live_shares,
                           counted(status.shares, "share"),
                           status.queue.empty() ? "" : " (" + status.queue + ")");
      }
      return fmt::format("{}{} ({})", paint(Style::green, word),
                         status.launch ? " for " + since(status.launch->time, status.time) : "",
                         status.holder.value().description());
    case RunState::dead:
      return fmt::format("{} ({}; last seen {} ago)", paint(Style::red, word),
                         status.holder.value().description(),
                         since(status.holder.value().heartbeat, status.time));
    case RunState::queued:
      return fmt::format("{} ({})", word, status.queue);
    default:
      return paint(status.state == RunState::finished ? Style::green : Style::yellow, word);
  }
}

std::string states_text(const RunStatus& status) {
  std::vector<std::string> parts;
  for (const auto& [state, count] : status.counts) {
    if (count > 0) {
      parts.push_back(fmt::format("{} {}", count, name_of(state)));
    }
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string counts_text(const RunStatus& status) {
  return fmt::format(
      "{}: {}\n{}", counted(status.jobs, "job"), states_text(status),
      status.seconds_left ? "About " + format_duration(*status.seconds_left) + " left\n" : "");
}

std::string device_text(const DeviceStatus& device, size_t most_lanes, double now) {
  std::vector<Row> rows;
  for (size_t index = 0; index < std::min(device.lanes.size(), most_lanes); ++index) {
    const auto& [job, start_time, progress] = device.lanes[index];
    const record::LiveJob live = progress.value_or(record::LiveJob{});
    rows.push_back({progress ? fmt::format("{}%", static_cast<int>(live.fraction * 100)) : "-",
                    since(start_time, now), job.id, job.label,
                    live.metric.empty() ? "" : fmt::format("{}={:.4g}", live.metric, live.value)});
  }
  const size_t jobs = device.lanes.size();
  return fmt::format("{}: {}{}\n{}", printable(device.name),
                     jobs > 0 ? counted(jobs, "job") : "idle",
                     jobs > rows.size() ? fmt::format(", of which {} shown", rows.size()) : "",
                     table_text(">><<<", rows));
}

std::string next_step_text(const RunStatus& status, const std::filesystem::path& directory) {
  if (status.state == RunState::finished) {
    return "To see the results: " + command_on("results", directory) + '\n';
  }
  if (status.state != RunState::interrupted && status.state != RunState::dead) {
    return "";
  }
  return status.advice.empty() ? "" : status.advice + '\n';
}

}  // namespace

std::string status_text(const RunStatus& status, const std::filesystem::path& directory,
                        const Painter& paint) {
  const std::string name = printable(status.launch ? status.launch->name : short_path(directory));
  std::string devices;
  for (const DeviceStatus& device : status.devices) {
    const size_t most_lanes = std::max<size_t>(1, kMostLanes / status.devices.size());
    devices += device_text(device, most_lanes, status.time);
  }
  std::string text =
      fmt::format("{}: {}\n{}", paint(Style::bold, name), headline(status, paint),
                  status.jobs > 0 ? counts_text(status) + earlier_work_text(status) : "");
  for (const std::string& part :
       {standing_text(status.standing, directory, paint), devices,
        printable_lines(status.fact("warnings")), next_step_text(status, directory)}) {
    text += part.empty() ? "" : '\n' + part;
  }
  return text;
}

Row status_row(const RunStatus& status) {
  const Standing& standing = status.standing;
  return {name_of(status.state), status.jobs > 0 ? counted(status.jobs, "job") + ':' : "",
          status.jobs > 0 ? states_text(status) : "",
          standing.goal && !standing.best.empty()
              ? fmt::format("{}={:#.4g}", standing.goal->metric, standing.best.front().value)
              : "",
          status.seconds_left ? "about " + format_duration(*status.seconds_left) + " left"
                              : status.queue};
}

std::string earlier_work_text(const RunStatus& status) {
  std::string text;
  if (status.paused > 0) {
    text += fmt::format(
        "{} will go on from a checkpoint, {}% done{}.\n", counted(status.paused, "pending job"),
        static_cast<int>(status.paused_fraction * 100), status.paused > 1 ? " on average" : "");
  }
  if (status.launches > 1) {
    text += fmt::format("Jobs have run for {} in all, over {} launches.\n",
                        format_duration(status.seconds), status.launches);
  }
  if (status.old_jobs + status.superseded > 0) {
    text += results::left_out_text(status.old_jobs, status.superseded) + '\n';
  }
  return text;
}

std::string standing_text(const Standing& standing, const std::filesystem::path& directory,
                          const Painter& paint) {
  std::string text;
  if (standing.goal && !standing.best.empty()) {
    std::vector<Row> rows;
    for (const auto& [job, value] : standing.best) {
      rows.push_back({fmt::format("{:#.4g}", value), job.id, job.label});
    }
    text += paint(Style::bold, "Best by " + printable(standing.goal->metric) + ':') + '\n' +
            table_text("><<", rows);
    if (!standing.unlike.empty()) {
      text += printable(unlike_remark(standing.unlike, standing.goal->metric)) + '\n';
    }
    if (!standing.remark.empty()) {
      text += standing.remark + '\n';
    }
  }
  if (!standing.failures.empty()) {
    text += failures_text(standing.failures, paint);
    text +=
        fmt::format("To see a job's output and its whole error: {} {}\n",
                    command_on("logs", directory), printable(standing.failures.front().latest.id));
  }
  return text;
}

std::string command_on(const std::string& command, const std::filesystem::path& directory) {
  return printable(fmt::format("packrun {} {}", command, quote_for_shell(short_path(directory))));
}

}  // namespace packrun::views
