#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "runner/worker/plan/stopwatch.h"
#include "runner/worker/running/replay_guard.h"
#include "runner/worker/running/replay_tuning.h"
#include "runner/worker/running/stacks.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// Running a step eagerly or capturing a graph is slow: it takes the host's time from other lanes.
/// A job is blocked if that is what it must do next.
enum class Activity { none, quick, blocked, slow };

/// A job's segments on one lane: the graphs that it has captured there, and what is in the queue.
class GraphQueue {
 public:
  /// `steps`, `lane` and any `stacks` must outlive it.
  GraphQueue(Steps& steps, Lane& lane, const ReplayTuning& tuning, Stacks* stacks = nullptr);

  struct Queued {
    Lane::Mark mark = 0;
    Segment segment;
    bool is_set_up = false;  ///< so its time says nothing
    int load = 0;
  };

  Segment next_segment(const Timeline& timeline) const;
  /// Whether queuing it means running it eagerly or capturing it.
  bool is_slow(const Segment& segment) const;
  /// About how long the next segment is slow for.
  double slow_seconds(const Timeline& timeline) const;

  /// Queues it on the lane, which must be entered, and passes it. Returns its outputs if it was not
  /// replayed.
  sdk::Tensors submit(Segment segment, Timeline& timeline);
  /// Keeps the queue from being empty until the lane has done its other work too.
  void await_lane() { push({.batches = 0}, true); }
  std::optional<Queued> take_finished();
  /// Whether it may take another segment. It goes beyond queue_depth() for a stack that waits.
  bool has_room(int depth) {
    return !is_held() && load_ < (stacked_ && stacked_->is_awaited() ? 2 * depth : depth);
  }
  /// Whether its last segment waits for a stack. Nothing else may then be queued on the lane.
  bool is_held();
  /// Queues a held segment by itself. It may leave any lane entered.
  void stop_holding();

  bool is_empty() const { return queued_.empty(); }
  bool has_just_set_up() const { return queued_.back().is_set_up; }
  /// To compare with queue_depth().
  int load() const { return load_; }
  /// When the oldest segment in the queue became the oldest, if there is one.
  std::optional<Clock::time_point> waiting_since() const {
    return queued_.empty() ? std::nullopt : std::optional(moved_at_);
  }
  Lane& lane() const { return *lane_; }

 private:
  bool is_guarded(Phase phase) const { return guard_ && traits_.needs_graph(phase); }
  bool must_open() const;
  void open(Phase phase, const Timeline& timeline);
  bool is_warm(const Segment& segment) const;
  bool is_to_be_captured(const Segment& segment, const Timeline& timeline) const;
  bool is_for_stack(const Segment& segment) const;
  void capture(const Segment& segment, const std::function<void()>& work);
  void push(const Segment& segment, bool is_set_up);

  const JobPlan* plan_;
  Steps* steps_;
  StepTraits traits_;
  Lane* lane_;
  ReplayTuning tuning_;
  std::deque<Queued> queued_;
  int load_ = 0;
  Clock::time_point moved_at_;
  std::set<Segment> warmed_up_;
  std::map<Segment, Graph> graphs_;
  Stacks* stacks_;
  std::optional<Stacks::Member> stacked_;  ///< the graph of a group of its main steps
  bool lacks_mark_ = false;                ///< its last segment, since it was held
  bool has_logged_stack_ = false;
  std::optional<ReplayGuard> guard_;  ///< if steps that run Python may be replayed
  int64_t left_in_stretch_ = 0;       ///< of the batches that Python has last heard of
  bool ends_short_ = false;           ///< whether the last of those is not full
};

}  // namespace packrun::worker
