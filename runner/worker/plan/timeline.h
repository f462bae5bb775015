// The sequence of a job's work: which batches come next, and where its metrics are read.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// Consecutive batches of one phase and one size. Equal segments replay the same graph.
struct Segment {
  Phase phase = Phase::training;
  int batches = 1;
  int64_t rows = 0;
  bool defers_update = false;  ///< see PythonCourse

  auto operator<=>(const Segment&) const = default;
};

/// A segment that is about to be queued on a lane.
struct Upcoming {
  Segment segment;
  int64_t first_batch = 0;  ///< of its phase
  int queued_batches = 0;   ///< before it, which the lane may not have done yet
  bool uses_graphs = false;
};

/// A point at which metric sums are read.
struct Milestone {
  int64_t epoch = 0;
  int64_t step = 0;             ///< the optimizer's
  int64_t trained_samples = 0;  ///< in this epoch; 0 after the scoring phase
  bool ends_epoch = false;
  bool validated = false;
  bool scored = false;
};

class Timeline {
 public:
  /// Checkpoints hold these by their numbers.
  enum class Stage { training, validation, report, scoring, final_report, finished };

  struct Position {
    Stage stage = Stage::training;
    std::array<int64_t, kPhases.size()> done{};  ///< the batches of each phase

    bool operator==(const Position&) const = default;
  };

  /// `plan` must outlive it.
  explicit Timeline(const JobPlan& plan);

  bool finished() const { return at_.stage == Stage::finished; }

  /// The milestone that is due before any more batches, if there is one.
  std::optional<Milestone> due_milestone() const;
  void pass_milestone();

  /// Whether the last thing passed was a validation's milestone, with training left behind it.
  bool has_just_validated() const;
  /// Leaves out the training that is left. What follows the last step is still to do.
  void end_training();
  bool has_ended_training_early() const;

  /// Whether the last thing passed was training's last batch.
  bool has_just_trained_all() const;

  bool is_about_to_validate() const;
  /// On to its milestone.
  void skip_validation();

  /// The next `group` batches if they make a segment, or else the next one. Steps that need no
  /// graph come as many as fit.
  Segment next_segment(int group, const StepTraits& traits) const;
  void pass(const Segment& segment);

  /// The number of batches of the current phase at which the stage ends.
  int64_t stage_end() const;

  /// How many more times a segment could be run, at most.
  int64_t remaining_uses(const Segment& segment) const;

  int64_t batches_done(Phase phase) const { return at_.done[static_cast<size_t>(phase)]; }
  int64_t steps_done() const { return plan_->steps_in(batches_done(Phase::training)); }
  double fraction_done() const;

  Position position() const { return at_; }
  void move_to(const Position& position) { at_ = position; }
  /// Goes on from where a shorter job's training ended, as if it had come there itself.
  void continue_from(const Position& end);

 private:
  Phase phase() const;
  bool validation_is_due() const;

  const JobPlan* plan_;
  Position at_;
};

}  // namespace packrun::worker
