#include "runner/results/print/tensorboard.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <thread>
#include <tuple>

#include "runner/cli/command.h"
#include "runner/record/run_reader.h"
#include "runner/support/files.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/units.h"
#include "runner/views/status/job_labels.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEventFile = "events.out.tfevents.packrun";
constexpr size_t kMostLabelBytes = 200;  // a name may have 255
constexpr std::chrono::seconds kEventInterval{2};

struct TensorboardOptions {
  std::string directory;
  std::optional<std::string> output;
  bool watch = false;
};

/// Its history, and then the final metrics that no point has, such as those of `test`.
std::vector<HistoryPoint> points_of(const record::JobRecord& job) {
  std::vector<HistoryPoint> points = job.shown_history();
  if (job.result) {
    HistoryPoint last{0, job.result->outcome.steps_done, job.result->outcome.metrics};
    for (const HistoryPoint& point : points) {
      std::erase_if(last.metrics,
                    [&](const auto& metric) { return point.metrics.contains(metric.first); });
    }
    if (!last.metrics.empty()) {
      points.push_back(std::move(last));
    }
  }
  return points;
}

/// TensorBoard follows a file by reading on from where it stopped.
void append_or_replace(const fs::path& file, std::string_view bytes) {
  fs::create_directories(file.parent_path());
  const std::string earlier = fs::exists(file) ? read_file(file) : "";
  const bool has_grown = bytes.starts_with(earlier);
  write_all(open_file(file, O_WRONLY | O_CREAT | (has_grown ? O_APPEND : O_TRUNC)),
            bytes.substr(has_grown ? earlier.size() : 0), file);
}

/// A folder for each current job that has started.
class EventFolders {
 public:
  explicit EventFolders(fs::path root) : root_(std::move(root)) { fs::create_directories(root_); }

  void update(const record::Record& record) {
    const std::vector<const record::JobRecord*> jobs = record.current_jobs();
    views::JobLabels labels;
    for (const record::JobRecord* job : jobs) {
      labels.add(job->job);
    }
    std::map<std::string, Version> wanted;
    for (const record::JobRecord* job : jobs) {
      const record::Attempt* attempt = job->shown_attempt();
      if (attempt == nullptr || !attempt->placement) {
        continue;
      }
      const std::string label = printable(labels(job->job)).substr(0, kMostLabelBytes);
      const std::string name = repaired_text(replaced(label, "/", "_")) + ' ' + job->job.id;
      const Version version{job->state(), job->shown_history().size(), attempt->start_time};
      wanted[name] = version;
      if (!written_.contains(name) || written_.at(name) != version) {
        append_or_replace(root_ / name / kEventFile,
                          results::tensorboard_events(job->job.settings, points_of(*job),
                                                      record.launches().front().time));
      }
    }
    written_ = std::move(wanted);
    remove_others();
  }

  size_t size() const { return written_.size(); }

 private:
  using Version = std::tuple<JobState, size_t, double>;

  /// Those of jobs that have left the manifest, or have another label now.
  void remove_others() const {
    for (const fs::path& folder : fs::directory_iterator(root_)) {
      if (std::error_code ignored; !written_.contains(folder.filename()) &&
                                   !fs::is_symlink(folder, ignored) &&
                                   fs::remove(folder / kEventFile, ignored)) {
        fs::remove(folder, ignored);
      }
    }
  }

  fs::path root_;
  std::map<std::string, Version> written_;  ///< by folder
};

ExitStatus execute(const TensorboardOptions& options) {
  record::RunReader reader({options.directory}, record::Detail::everything);
  reader.require_launch();
  const fs::path root = options.output.value_or(fs::path(options.directory) / "tensorboard");
  EventFolders folders(root);
  folders.update(reader.record());
  std::cerr << "Wrote the curves of " << counted(folders.size(), "job")
            << ". To see them: tensorboard --logdir " << quote_for_shell(root) << '\n';
  while (options.watch && reader.is_alive()) {
    std::this_thread::sleep_for(kEventInterval);
    reader.refresh();
    folders.update(reader.record());
  }
  return ExitStatus::finished;
}

}  // namespace

Command tensorboard_command() {
  const auto options = std::make_shared<TensorboardOptions>();
  std::vector<Option> list{
      {"DIR", &options->directory, "A run directory, finished or not"},
      {"--output DIR", &options->output, "A folder for this run alone; DIR/tensorboard by default"},
      {"--watch", &options->watch, "Keep adding to the files until the run stops"},
  };
  std::vector<Example> examples{
      {"runs/study --watch", "Follow a run in TensorBoard"},
  };
  return {"tensorboard", "Write a run's curves and settings as TensorBoard's event files",
          std::move(list), std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
