#include <unistd.h>

#include <iostream>
#include <thread>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/cli/status_source.h"
#include "runner/protocol/job_output.h"
#include "runner/views/status/status_text.h"

namespace packrun::cli {
namespace {

using views::RunState;
using views::RunStatus;

constexpr std::chrono::seconds kLeastPause{1};
constexpr int kPauseFactor = 10;  // watching takes at most this share of a login node's core

struct StatusOptions {
  std::string directory;
  bool watch = false;
  bool json = false;
};

template <typename Type>
Json or_null(const std::optional<Type>& value) {
  return value ? Json(*value) : Json();
}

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
  const auto& [goal, best, failures, unlike] = status.standing;
  return {{"name", status.launch ? status.launch->name : ""},
          {"state", name_of(status.state)},
          {"alive", status.state == RunState::running},
          {"time", status.time},
          {"start_time", status.launch ? Json(status.launch->time) : Json()},
          {"heartbeat_time", status.holder ? Json(status.holder->heartbeat) : Json()},
          {"host", status.holder ? status.holder->host : status.fact("host")},
          {"slurm_job_id", status.holder ? status.holder->slurm_job : status.fact("slurm_job_id")},
          {"queue", status.queue.empty() ? Json() : Json(status.queue)},
          {"jobs", status.jobs},
          {"counts", counts},
          {"left_out", status.old_jobs + status.superseded},
          {"paused", status.paused},
          {"paused_fraction", status.paused > 0 ? Json(status.paused_fraction) : Json()},
          {"seconds", status.seconds},
          {"warnings", status.fact("warnings")},
          {"seconds_left", or_null(status.seconds_left)},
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

void watch(StatusSource& source, const StatusOptions& options) {
  std::optional<RunStatus> printed;
  for (bool is_over = false; !is_over && std::cout.flush();) {
    const auto start = std::chrono::steady_clock::now();
    const RunStatus status = source.read();
    is_over = status.state != RunState::running && status.state != RunState::queued;
    const std::string text = status_text(status, options.directory, Painter(STDOUT_FILENO));
    if (options.json) {
      print_json(status_json(status), /*indent=*/-1);
    } else if (const std::optional<size_t> rows = redrawable_rows(STDOUT_FILENO)) {
      std::cout << (is_over ? "\x1b[H\x1b[J" + text : frame_of(text, *rows));
    } else if (!printed || printed->state != status.state || printed->counts != status.counts) {
      std::cout << (printed ? "\n" : "") + text;
      printed = status;
    }
    if (!is_over && std::cout.flush()) {
      std::this_thread::sleep_for(std::max<std::chrono::nanoseconds>(
          kLeastPause, (std::chrono::steady_clock::now() - start) * kPauseFactor));
    }
  }
}

ExitStatus execute(const StatusOptions& options) {
  StatusSource source({options.directory});
  if (options.watch) {
    watch(source, options);
  } else if (options.json) {
    print_json(status_json(source.read()));
  } else {
    std::cout << status_text(source.read(), options.directory, Painter(STDOUT_FILENO));
  }
  return ExitStatus::finished;
}

}  // namespace

Command status_command() {
  const auto options = std::make_shared<StatusOptions>();
  std::vector<Option> list{
      {"DIR", &options->directory, "A run directory; the run may be on another host"},
      {"--watch", &options->watch, "Keep it up to date until the run ends"},
      {"--json", &options->json, "Print it as JSON; with --watch, a line for each look"},
  };
  std::vector<Example> examples{
      {"runs/study", "See whether a run is alive, and how far it has got"},
      {"runs/study --watch", "Follow it"},
  };
  return {"status", "Show a run's progress, its best jobs and its errors", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
