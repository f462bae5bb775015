// The mapping form of `from`.
#pragma once

#include <optional>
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

// These two throw ManifestError.

/// That it is clear which way a metric is better.
void check_direction(const Node& metric_node);
std::vector<std::string> read_across(const NodePtr& node, std::string_view key);

/// Reads all of the mapping but `job` and `resume`. Nothing if it has only those two.
std::optional<Best> read_best(const Node& from, DiagnosticSink& sink);

bool read_resume(const Node& from, DiagnosticSink& sink);

/// Whether a refit has the winner's value of `key`, unless its entry gives one.
bool is_left_to_winner(std::string_view key, const Best& best);

/// Throws ManifestError if no job could be ranked by it. A command may log any name.
void check_ranked_metric(const Best& best, bool is_of_commands);

}  // namespace packrun::manifest
