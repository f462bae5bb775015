// The mapping form of `from`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runner/job/metric_goal.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// What `from` has beside `job`.
struct Best {
  struct Key {
    std::string name;
    Place place;

    /// Whether `key` is this one, or nested in it.
    bool covers(std::string_view key) const;
  };

  std::string text;            ///< the metric as it was written
  Place place;                 ///< of that
  std::vector<Key> mean_over;  ///< by name
  std::vector<std::string> across;
  bool has_errors = false;

  bool averages(std::string_view key) const;
};

/// Reads all of the mapping but the names under `job`.
Best read_best(const Node& from, DiagnosticSink& sink);

/// Whether a refit has the winner's value of `key`, unless its entry gives one.
bool is_left_to_winner(std::string_view key, const Best& best);

}  // namespace packrun::manifest
