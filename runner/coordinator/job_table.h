#pragma once

#include <array>
#include <deque>
#include <optional>
#include <variant>

#include "runner/protocol/messages.h"
#include "schedulers/cost/needs.h"

namespace packrun {

/// Every job of a launch, finished ones too. It only grows, and its rows stay where they are.
class JobTable {
 public:
  /// A placeholder, or a job whose inspection is still to come.
  struct Unchecked {};
  /// By the jobs that it depends on.
  struct Blocked {};
  /// The scheduler has it.
  struct Waiting {};
  struct Running {
    DeviceIndex device;
    double since = 0;
  };
  /// It has been told to save its state and stop.
  struct Stopping : Running {};
  struct Ended {
    JobState state;
  };
  /// It is another share's, and so are all that it depends on or competes with. It never ends here.
  struct Elsewhere {};
  using State = std::variant<Unchecked, Blocked, Waiting, Running, Stopping, Ended, Elsewhere>;

  struct Row {
    Job job;
    JobNeeds needs;  ///< for a placeholder, those of its first example
    const Inspection* inspection = nullptr;
    std::optional<DeviceIndex> probed_on;  ///< a probe does not change its state
    bool may_save = true;                  ///< false once it has resumed to other numbers
  };

  JobIndex add(Row row, State state = Blocked{}) {
    rows_.push_back(std::move(row));
    ++counts_[states_.emplace_back(state).index()];
    return rows_.size() - 1;
  }

  size_t size() const { return rows_.size(); }
  Row& operator[](JobIndex job) { return rows_[job]; }
  const Row& operator[](JobIndex job) const { return rows_[job]; }

  void set(JobIndex job, State state) {
    --counts_[states_[job].index()];
    ++counts_[state.index()];
    states_[job] = state;
  }

  /// Null if the job is in another state.
  template <typename Which>
  const Which* in(JobIndex job) const {
    return std::get_if<Which>(&states_[job]);
  }

  template <typename Which>
  size_t count() const {
    return counts_[State(Which{}).index()];
  }

  size_t unended() const { return size() - count<Ended>() - count<Elsewhere>(); }

  bool is_on_device(JobIndex job) const {
    return in<Running>(job) != nullptr || in<Stopping>(job) != nullptr;
  }

  /// Throws unless it is running or stopping.
  Running attempt_of(JobIndex job) const {
    const Stopping* stopping = in<Stopping>(job);
    return stopping != nullptr ? *stopping : std::get<Running>(states_[job]);
  }

 private:
  std::deque<Row> rows_;
  std::deque<State> states_;
  std::array<size_t, std::variant_size_v<State>> counts_{};
};

}  // namespace packrun
