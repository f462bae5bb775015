#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/cli/status_source.h"
#include "runner/protocol/job_output.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/views/status/status_text.h"

namespace packrun::cli {
namespace {

using views::RunState;
using views::RunStatus;

struct StatusOptions {
  std::vector<std::string> directories;
  bool watch = false;
  bool json = false;
};

Json job_json(const views::NamedJob& job, const Json& more) {
  Json json{{"id", job.id}, {"name", job.name}, {"label", job.label}};
  json.update(more);
  return json;
}

Json status_json(const RunStatus& status) {
  Json counts = Json::object();
  for (const JobState state : kJobStates) {
    counts[name_of(state)] = status.counts.contains(state) ? status.counts.at(state) : 0;
  }
  const auto lane_json = [](const views::Lane& lane) {
    const record::LiveJob live = lane.progress.value_or(record::LiveJob{});
    return job_json(lane.job, {{"start_time", lane.start_time},
                               {"fraction", lane.progress ? Json(live.fraction) : Json()},
                               {"metric", live.metric.empty() ? Json() : Json(live.metric)},
                               {"value", live.metric.empty() ? Json() : Json(live.value)}});
  };
  const auto device_json = [&](const views::DeviceStatus& device) -> Json {
    return {{"name", device.name}, {"lanes", list_of(device.lanes, lane_json)}};
  };
  const auto best_json = [](const views::RankedJob& ranked) {
    return job_json(ranked.job, {{"value", ranked.value}});
  };
  const auto failure_json = [](const views::Failure& failure) {
    return job_json(failure.latest,
                    {{"jobs", failure.jobs}, {"error", failure.error}, {"time", failure.time}});
  };
  const auto& [goal, best, failures, unlike, remark] = status.standing;
  return {{"name", status.launch ? status.launch->name : ""},
          {"state", name_of(status.state)},
          {"alive", status.state == RunState::running},
          {"time", status.time},
          {"start_time", status.launch ? Json(status.launch->time) : Json()},
          {"heartbeat_time", status.holder ? Json(status.holder->heartbeat) : Json()},
          {"host", status.holder ? status.holder->host : status.fact("host")},
          {"slurm_job_id", status.holder ? status.holder->slurm_job : status.fact("slurm_job_id")},
          {"queue", status.queue.empty() ? Json() : Json(status.queue)},
          {"shares", status.shares > 0 ? Json(status.shares) : Json()},
          {"live_shares", status.shares > 0 ? Json(status.live_shares) : Json()},
          {"jobs", status.jobs},
          {"counts", counts},
          {"left_out", status.old_jobs + status.superseded},
          {"paused", status.paused},
          {"paused_fraction", status.paused > 0 ? Json(status.paused_fraction) : Json()},
          {"seconds", status.seconds},
          {"warnings", status.fact("warnings")},
          {"seconds_left", status.seconds_left ? Json(*status.seconds_left) : Json()},
          {"devices", list_of(status.devices, device_json)},
          {"metric", goal ? Json(goal->metric) : Json()},
          {"best", list_of(best, best_json)},
          {"unlike", unlike},
          {"failures", list_of(failures, failure_json)}};
}

/// Draws over the previous frame, as much as the screen has room for.
std::string frame_of(std::string_view text, size_t rows) {
  std::string frame = "\x1b[H\x1b[?7l";  // long lines are cut, so that each takes one row
  for (size_t row = 1; row < rows && !text.empty(); ++row) {
    frame.append("\x1b[2K").append(take_line(text));
  }
  return frame + "\x1b[?7h\x1b[J";
}

/// One look at the runs.
struct Look {
  std::string text;
  Json json = Json::array();
  std::string essence;  ///< what is worth printing again when it changes
  bool is_over = true;
  bool has_error = false;

  void note(const RunStatus& status) {
    is_over = is_over && status.state != RunState::running && status.state != RunState::queued;
    essence += name_of(status.state);
    for (const auto& [state, count] : status.counts) {
      essence += fmt::format(" {}", count);
    }
  }
};

Look look_at(std::vector<StatusSource>& sources, const std::vector<std::string>& directories) {
  Look look;
  if (sources.size() == 1) {
    const RunStatus status = sources.front().read();
    look.note(status);
    look.text = status_text(status, directories.front(), Painter(STDOUT_FILENO));
    look.json = status_json(status);
    return look;
  }
  std::vector<Row> rows;
  for (size_t index = 0; index < sources.size(); ++index) {
    const std::string& directory = directories[index];
    Json json{{"directory", directory}};
    try {
      const RunStatus status = sources[index].read();
      look.note(status);
      rows.push_back(views::status_row(status));
      json.update(status_json(status));
    } catch (const SetupError& error) {
      // One such folder must not hide the others.
      const bool is_unstarted = record::has_yet_to_start({directory});
      const char* state = is_unstarted ? "unstarted" : "unreadable";
      look.has_error = look.has_error || !is_unstarted;
      rows.push_back({state, "", "", "", error.what()});
      json.update({{"state", state}, {"error", error.what()}});
    }
    rows.back().insert(rows.back().begin(), directory);
    look.json.push_back(std::move(json));
  }
  look.text = table_text("<<><<<", std::move(rows), {.start = ""});
  return look;
}

ExitStatus execute(const StatusOptions& options) {
  std::vector<StatusSource> sources;
  sources.reserve(options.directories.size());
  for (const std::string& directory : options.directories) {
    sources.emplace_back(RunDirectory{directory});
  }
  std::optional<std::string> printed;
  while (true) {
    const Look look = look_at(sources, options.directories);
    const std::optional<size_t> rows = redrawable_rows(STDOUT_FILENO);
    if (options.json) {
      options.watch ? print_json(look.json, /*indent=*/-1) : print_json(look.json);
    } else if (options.watch && rows) {
      std::cout << (look.is_over ? "\x1b[H\x1b[J" + look.text : frame_of(look.text, *rows));
    } else if (printed != look.essence) {
      std::cout << (printed ? "\n" : "") + look.text;
      printed = look.essence;
    }
    if (!options.watch || look.is_over || !std::cout.flush()) {
      return look.has_error ? ExitStatus::bad_input : ExitStatus::finished;
    }
    std::this_thread::sleep_for(
        std::ranges::max_element(sources, {}, &StatusSource::pause)->pause());
  }
}

}  // namespace

Command status_command() {
  const auto options = std::make_shared<StatusOptions>();
  std::vector<Option> list{
      {"DIR...", &options->directories, "Run directories, of any host; several get a line each"},
      {"--watch", &options->watch, "Keep it up to date until the run ends"},
      {"--json", &options->json, "Print it as JSON; with --watch, a line for each look"},
  };
  std::vector<Example> examples{
      {"runs/study", "See whether a run is alive, and how far it has got"},
      {"runs/study --watch", "Follow it"},
      {"runs/*", "See all runs at a glance"},
  };
  return {"status", "Show a run's progress, its best jobs and its errors", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
