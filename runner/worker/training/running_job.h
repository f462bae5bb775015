#pragma once

#include <deque>
#include <map>
#include <set>

#include "runner/worker/training/pace.h"
#include "runner/worker/training/scorebook.h"
#include "runner/worker/training/speedometer.h"
#include "runner/worker/training/umpire.h"

namespace packrun::worker {

/// Keeps a job's lane supplied with work, without ever waiting for it.
class RunningJob {
 public:
  /// The three references must outlive it. It starts from the beginning of the job.
  RunningJob(LoadedJob& job, Stepper& stepper, Lane& lane, Pace pace, Umpire umpire);

  /// Running a step eagerly or capturing a graph is slow: it takes the host's time from other
  /// lanes. A job is blocked if that is what it must do next.
  enum class Activity { none, quick, blocked, slow };

  struct Leeway {
    bool may_be_slow = false;    ///< once
    double absence_seconds = 0;  ///< for which another job is about to be slow
  };

  /// Queues what the lane has room for.
  Activity advance(Leeway leeway);
  /// Only takes note of what the lane has finished.
  void drain();

  /// About how long a blocked job will be slow for.
  double slow_seconds() const;

  /// Whether all that was queued is done and collected.
  bool is_idle() const { return queued_.empty() && !scorebook_.is_waiting(); }
  /// Whether nothing is left to queue or to wait for.
  bool is_over() const { return (timeline_.finished() || scorebook_.diverged()) && is_idle(); }
  /// How a job that is over has ended.
  JobState final_state() const;

  /// Of an idle job, which may then go on. The job's id, device and seconds are left out.
  Snapshot snapshot() const;
  /// Takes what load_checkpoint() returned, before the first advance().
  void resume(Snapshot snapshot);

  /// Since when its kernels or its next batch have kept it from moving, if they do.
  std::optional<Clock::time_point> waiting_since() const {
    return queued_.empty() ? speedometer_.starved_at() : moved_at_;
  }

  Timeline::Position position() const { return timeline_.position(); }
  double fraction_done() const { return timeline_.fraction_done(); }
  /// All but the index.
  JobProgress report_progress();
  Scorebook& scorebook() { return scorebook_; }
  Speedometer& speedometer() { return speedometer_; }
  Umpire& umpire() { return umpire_; }

 private:
  struct Queued {
    Lane::Mark mark = 0;
    Segment segment;
    bool is_set_up = false;
  };

  Umpire::Call call_on_training();
  Segment next_segment() const;
  bool is_warm(const Segment& segment) const;
  bool is_to_be_captured(const Segment& segment) const;
  void queue(const Segment& segment);

  const JobPlan* plan_;
  Stepper* stepper_;
  Lane* lane_;
  Pace pace_;
  Timeline timeline_;
  Scorebook scorebook_;
  Speedometer speedometer_;
  Umpire umpire_;
  std::array<int, kPhases.size()> group_sizes_{};
  std::deque<Queued> queued_;
  int queued_batches_ = 0;
  Clock::time_point moved_at_;  ///< when the first of `queued_` became the first
  std::set<Segment> warmed_up_;
  std::map<Segment, Graph> graphs_;
};

}  // namespace packrun::worker
