#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/setting_views.h"

namespace packrun::worker {

/// Says after each validation whether a job with `early_stop` trains on. With `patience` that
/// follows from the job's history alone; with `asha` the coordinator is asked. Either way a job
/// that is resumed needs nothing but its history.
class EarlyStopper {
 public:
  enum class Decision { go_on, stop, wait };

  explicit EarlyStopper(const Settings& settings) : rule_(settings) {}

  /// If so, no step behind a validation counts until decide() has said `go_on`.
  bool is_watching() const { return rule_.method != EarlyStop::Method::none; }
  bool asks_coordinator() const { return rule_.method == EarlyStop::Method::asha; }

  /// What the job is judged by, and its best weights chosen by.
  const MetricGoal& goal() const { return rule_.goal; }

  /// `history` ends with the validation, and has only grown since the last call.
  Decision decide(const std::vector<HistoryPoint>& history);

  /// The step on which the coordinator's verdict is wanted. Each is given once.
  std::optional<int64_t> take_question();
  void receive_verdict(int64_t step, bool stops);

 private:
  bool has_lost_patience(const std::vector<HistoryPoint>& history);

  EarlyStop rule_;

  size_t points_seen_ = 0;
  double best_ = std::numeric_limits<double>::quiet_NaN();
  int64_t misses_ = 0;

  int64_t asked_step_ = 0;
  bool has_question_ = false;
  Decision verdict_ = Decision::wait;  ///< on `asked_step_`
};

}  // namespace packrun::worker
