#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "runner/worker/running/host_constants.h"
#include "runner/worker/running/operator_trace.h"
#include "runner/worker/steps/python_course.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// Decides when a step that runs Python may be replayed, since a graph freezes whatever Python
/// decided. That is after two eager steps that used the same operators, drew no random numbers on
/// the host and changed nothing there; and only until other Python runs. Those are steps of the job
/// like any other, so nothing has to be undone.
///
/// A step may leave new tensors in Python's objects, as with `self.attention = ...`. If it read the
/// old ones, their addresses would show in its trace. So only other code can, and finds the right
/// ones if the last of the like steps before it was eager.
class ReplayGuard {
 public:
  /// `steps` must outlive it, and have Python. Only the steps of `replacing_phases` may leave
  /// tensors, since no trace shows a hand-written kernel that reads the old ones.
  ReplayGuard(Steps& steps, c10::Device device, std::set<Phase> replacing_phases);

  bool allows(const Segment& segment) const;
  /// Whether the last full batch of a stretch must be eager all the same.
  bool replaces_tensors(const Segment& segment) const;
  /// Why a phase has no replays, if it has none until its next stretch of batches.
  std::string obstacle(Phase phase) const;

  /// Before a stretch of batches. With `is_unsure`, Python has run since the last.
  void open(Phase phase, int64_t first_batch, bool is_unsure);
  /// Takes a step that it does not allow to be replayed. Throws CaptureError if that shows that
  /// earlier replays were wrong.
  sdk::Tensors run(const Segment& segment, Lane& lane);

  /// The work to capture, for a segment that it allows. The graph needs the guard to live on.
  std::function<void()> for_capture(const Segment& segment, Lane& lane);

  /// How often the job's graphs have become wrong. They must then be dropped.
  int generation() const { return generation_; }

 private:
  struct Shape {
    std::optional<uint64_t> signature;
    OperatorTrace::Storages older;
    HostConstants constants;
    bool is_confirmed = false;
    bool replaces_tensors = false;
    int failures = 0;  ///< in a row
    std::string obstacle;
  };

  struct Family {
    bool is_unsure = false;
    bool is_audited = false;  ///< nothing is known to have changed, but its next step is watched
    int64_t next_audit = 1;
    bool has_said_why = false;
  };

  bool may_replace_tensors(const Segment& segment) const;
  void judge(const Segment& segment, const OperatorTrace& trace, const HostConstants& constants,
             const StepChange& change);
  void doubt_all();
  void drop_graphs();

  Steps* steps_;
  c10::Device device_;
  std::set<Phase> replacing_phases_;
  std::map<Segment, Shape> shapes_;  ///< of one batch each
  std::map<Segment, Family> families_;
  std::optional<bool> was_training_;
  int generation_ = 0;
};

}  // namespace packrun::worker
