// Ranking jobs by a metric.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace packrun {

enum class Better { higher, lower };

/// Which way a metric such as "val_loss" or "f1_macro" improves, judged by the words of its name.
/// None for a name that does not tell, as that of a plugin's own metric may not.
std::optional<Better> better_of(std::string_view metric);

/// Whether `value` ranks before `other`. NaN ranks after every number, so this is fit for sorting.
bool is_better(double value, double other, Better better);

struct MetricGoal {
  std::string metric;
  std::optional<Better> better;  ///< none if neither a prefix nor the name tells
};

/// Reads "METRIC", or "max:METRIC" or "min:METRIC", with which a user states the direction.
MetricGoal parse_metric_goal(std::string_view text);

/// A model's metrics start with their split.
bool names_its_split(std::string_view metric);

/// The column of what a model logs under that name: `val_f1` for `val/f1`, and for `f1`.
std::string likely_column(std::string logged);

}  // namespace packrun
