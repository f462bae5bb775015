#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <thread>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/protocol/job_output.h"
#include "runner/record/fact_file.h"
#include "runner/slurm/queue.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/views/status/status_text.h"

namespace packrun::cli {
namespace {

using views::RunState;
using views::RunStatus;

constexpr std::chrono::seconds kQueueInterval{15};  // Slurm's controller serves a whole site
constexpr std::chrono::seconds kLeastPause{1};
constexpr int kPauseFactor = 10;  // watching takes at most this share of a login node's core

struct StatusOptions {
  std::string directory;
  bool watch = false;
  bool json = false;
};

std::optional<slurm::JobId> submitted_job(const RunDirectory& directory) {
  record::Facts facts = record::read_facts(directory.submission());
  return facts["job"].empty() ? std::nullopt
                              : std::optional(slurm::JobId{facts["job"], facts["cluster"]});
}

/// None also where Slurm cannot be asked, as on a laptop that has a copy of the directory.
std::optional<slurm::JobStatus> unfinished(const slurm::JobId& job) {
  try {
    const std::optional<slurm::JobStatus> found = slurm::status_of(job);
    return found && !found->is_over() ? found : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

std::string describe(const slurm::JobId& job, const slurm::JobStatus& found) {
  return printable(fmt::format("Slurm job {} is {}{}", job.number, found.state,
                               found.reason == "None" ? "" : ": " + found.reason));
}

/// Finds out where a run stands: from its journal and Slurm's queue.
class StatusSource {
 public:
  explicit StatusSource(RunDirectory directory) : directory_(std::move(directory)) {}

  /// Throws SetupError if the directory has neither a run nor a job that Slurm will start.
  RunStatus read() {
    const std::optional<slurm::JobId> submitted = submitted_job(directory_);
    const bool has_yet_to_start = submitted && !std::filesystem::exists(directory_.journal());
    if (run_) {
      run_->refresh();
    } else if (!has_yet_to_start) {
      run_.emplace(directory_, record::Detail::jobs);
    }
    RunStatus status =
        run_ ? views::status_of(*run_) : RunStatus{.time = record::seconds_since_epoch()};
    if (status.state == RunState::running) {
      queue_text_.clear();
    } else if (is_queued(status, submitted)) {
      status.state = RunState::queued;
      status.queue = queue_text_;
    } else if (has_yet_to_start) {
      throw SetupError(printable(fmt::format(
          "no run has started in {}, and Slurm job {} is not in the queue; its log may say why",
          directory_.root.string(), submitted->number)));
    }
    return status;
  }

 private:
  bool is_queued(const RunStatus& status, const std::optional<slurm::JobId>& submitted) {
    const auto now = std::chrono::steady_clock::now();
    if (!queue_text_.empty() && now < next_question_) {
      return true;
    }
    queue_text_.clear();
    next_question_ = now + kQueueInterval;
    const slurm::JobId last{status.fact("slurm_job_id"), ""};
    const bool is_finished = status.state == RunState::finished;
    if (submitted && !(is_finished && submitted->number == last.number)) {
      if (const auto found = unfinished(*submitted)) {
        queue_text_ = describe(*submitted, *found);
      }
    }
    if (queue_text_.empty() && !is_finished && !last.number.empty()) {
      // An allocation that goes on without the run, such as a shell's, will not start it again.
      const auto found = unfinished(last);
      if (found && found->restarts > record::number_in(status.fact("slurm_restart_count"))) {
        queue_text_ = describe(last, *found);
      }
    }
    return !queue_text_.empty();
  }

  RunDirectory directory_;
  std::optional<record::RunReader> run_;
  std::string queue_text_;
  std::chrono::steady_clock::time_point next_question_;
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
