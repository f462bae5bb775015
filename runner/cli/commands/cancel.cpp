#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <thread>

#include "runner/cli/command.h"
#include "runner/cli/slurm_jobs.h"
#include "runner/record/run_reader.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"

namespace packrun::cli {
namespace {

constexpr std::chrono::seconds kCancelPatience{120};

struct CancelOptions {
  std::vector<std::string> directories;
};

class Cancellation {
 public:
  explicit Cancellation(const std::string& path) : directory_{path} {
    if (!record::has_yet_to_start(directory_)) {
      record_ = record::read_record(directory_, record::Detail::jobs);
    }
  }

  /// Tells whatever is left to stop, and returns what that is. It is asked again and again, since a
  /// run may start or requeue itself at this very moment.
  std::string press() {
    const std::vector<QueuedJob> queued = find_queued();
    for (const QueuedJob& job : queued) {
      if (told_.insert(fmt::format("{} {}", job.id.number, job.status.restarts)).second) {
        slurm::cancel(job.id);
        say("cancelled Slurm job " + job.id.number);
      }
      cancelled_.insert(job.status.own_number);
    }
    std::string left = queued.empty() ? "" : describe(queued);
    for (const record::LockHolder& holder : record::find_lock_holders(directory_)) {
      if (!holder.is_alive || cancelled_.contains(holder.slurm_job)) {
        continue;
      }
      if (told_.insert(holder.file).second) {
        holder.ask_to_stop();
        say("asked " + holder.description() + " to stop");
      }
      left = holder.description() + " is running";
    }
    return left;
  }

  void sum_up() const {
    say(told_.empty() ? "nothing is queued or running"
                      : "it has stopped. Run or submit it again to go on");
  }

 private:
  std::vector<QueuedJob> find_queued() const {
    // A run that was under Slurm once may have been copied to a machine without it.
    return find_on_path("squeue") ? queued_jobs(directory_, record_) : std::vector<QueuedJob>();
  }

  void say(const std::string& words) const {
    std::cerr << printable(directory_.root.string() + ": " + words) + '\n';
  }

  RunDirectory directory_;
  record::Record record_;
  std::set<std::string> told_;
  std::set<std::string> cancelled_;  ///< as locks name their Slurm jobs
};

ExitStatus execute(const CancelOptions& options) {
  std::vector<Cancellation> runs(options.directories.begin(), options.directories.end());
  std::ranges::for_each(runs, &Cancellation::press);
  const auto start = std::chrono::steady_clock::now();
  for (Cancellation& run : runs) {
    for (std::string left = run.press(); !left.empty(); left = run.press()) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kCancelPatience) {
        throw SetupError(fmt::format("after {} s, {}", kCancelPatience.count(), left));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(300) + waited / 10);
    }
    run.sum_up();
  }
  return ExitStatus::finished;
}

}  // namespace

Command cancel_command() {
  const auto options = std::make_shared<CancelOptions>();
  std::vector<Option> list{
      {"DIR...", &options->directories, "Run directories; the runs may be on other hosts"},
  };
  std::vector<Example> examples{
      {"runs/study", "Stop a run, which keeps its results and checkpoints"},
  };
  return {"cancel", "End a queued or running run, and wait until it has stopped", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
