#pragma once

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

 private:
  /// Axes that move together: one of a grid, or all of a `zip` or of `random`.
  using Dimension = std::vector<Axis>;
  class Reader;

  std::vector<Dimension> dimensions_;
  std::vector<Exclusion> exclusions_;
  size_t size_ = 1;
};

}  // namespace packrun::manifest
