#pragma once

#include <chrono>
#include <limits>
#include <optional>
#include <set>
#include <string>

#include "runner/job/setting_views.h"
#include "runner/keeper/command_log.h"
#include "runner/keeper/invocation.h"
#include "runner/keeper/load_meter.h"
#include "runner/keeper/metrics_file.h"
#include "runner/protocol/channel.h"

namespace packrun::keeper {

/// One attempt of a command, from its start to the one message that ends it.
class RunningCommand {
 public:
  /// Throws std::system_error if the job's files cannot be made.
  RunningCommand(StartJob order, Invoker& invoker, Channel& channel);
  RunningCommand(const RunningCommand&) = delete;
  RunningCommand& operator=(const RunningCommand&) = delete;

  uint64_t index() const { return order_.index; }
  int output_descriptor() const { return log_.outlet().get(); }

  /// Gives it SIGTERM and time to save. It will run again.
  void stop();
  void on_verdict(bool stops);

  /// To be called when a child has ended or printed, and 20 times a second. Returns true once no
  /// process is left and the end has been reported.
  bool advance();

 private:
  enum class Cause { none, stopped, timed_out, hung, culled };

  double seconds() const;
  void reap();
  void begin_to_end(Cause cause);
  void terminate_next();
  void watch_limits();
  void pass_on_metrics();
  void judge(double score);
  void note(const std::string& text);
  Message ending();
  Message failure(JobOutcome outcome) const;

  StartJob order_;
  Channel* channel_;
  std::filesystem::path folder_;
  RunLimits limits_;
  EarlyStop early_stop_;
  CommandLog log_;
  std::optional<MetricsFile> metrics_;
  LoadMeter meter_;
  std::chrono::steady_clock::time_point start_;
  std::filesystem::file_time_type start_on_disk_;

  pid_t root_ = 0;
  std::optional<int> status_;  ///< the root's
  std::string refusal_;        ///< why it did not start
  bool has_processes_ = false;
  Cause cause_ = Cause::none;
  double kill_at_ = 0;
  std::set<pid_t> terminated_;
  double next_look_ = 0;
  double last_sign_of_life_ = 0;
  double next_progress_ = 0;
  int notes_ = 0;

  JobOutcome outcome_{.state = JobState::done};
  int64_t validations_ = 0;
  bool awaits_verdict_ = false;
  double best_score_ = std::numeric_limits<double>::quiet_NaN();
  int64_t misses_ = 0;
};

}  // namespace packrun::keeper
