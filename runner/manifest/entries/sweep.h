#pragma once

#include <memory>
#include <vector>

#include "runner/manifest/entries/axis.h"

namespace packrun::manifest {

/// One item of `sweep.exclude`. It drops the jobs that have all of its values.
struct Exclusion {
  Place place;
  Assignments values;
};

/// The points of a job entry. With no axes there is one.
class Sweep {
 public:
  Sweep() = default;

  /// Reads the value of "sweep". An axis with an error gets one invalid value, so that the rest
  /// of its entry is still checked.
  Sweep(const Node& node, const Flattener& flattener, const PathResolver& paths,
        DiagnosticSink& sink);

  /// The number of points, excluded ones too, or one more than kMaxJobs if there are more.
  size_t size() const { return size_; }

  /// Adds a point's assignments. What is written last varies fastest.
  void push_point(size_t point, Stack& stack) const;

  const std::vector<Exclusion>& exclusions() const { return exclusions_; }

  /// Null if it has none.
  SearchSpec* search() const { return search_.get(); }

  /// 0 if it has no search.
  size_t sample_at(size_t point) const { return samples_.index_at(point); }

  // These two are for a sweep with a search.

  /// Equal for the points of one search: each value of an axis that is not averaged has its own.
  size_t series_at(size_t point) const;
  /// Whether jobs that differ in that key have different samples.
  bool separates(const Best::Key& key) const;

 private:
  /// Axes that move together: one of a grid, or all of a `zip`, of `random` or of `search`.
  using Dimension = std::vector<Axis>;
  class Reader;

  bool is_averaged(size_t dimension) const;

  std::vector<Dimension> dimensions_;
  std::shared_ptr<SearchSpec> search_;
  size_t searched_ = 0;  ///< its place among the dimensions
  Stride samples_;
  std::vector<Exclusion> exclusions_;
  size_t size_ = 1;
};

}  // namespace packrun::manifest
