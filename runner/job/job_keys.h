// The keys of a job. Validation, defaults and job ids all come from this one table.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/plugin_description.h"

namespace packrun {

/// What a key accepts beyond its parameter's type.
enum class Syntax : uint8_t {
  plain,
  or_auto,   ///< also the text "auto"
  interval,  ///< also "N steps" or "N epochs"
  duration,  ///< also "90s", "2h" or "04:00:00", which become seconds
};

/// A key applies to a job if `selector` does and has one of `values`. With none, it always does.
struct Condition {
  std::string selector;
  std::vector<std::string> values;
};

/// The keys that conditions ask about.
inline constexpr std::array<std::string_view, 5> kSelectors{
    "task", "optimizer.name", "schedule.name", "early_stop.method", "save.weights"};

struct JobKey {
  Parameter parameter;
  Condition only_if;
  Syntax syntax = Syntax::plain;
  bool excludes_minimum = false;
  bool excludes_maximum = false;
  bool in_id = true;
  /// Other ways to say the same thing. Setting this key replaces them in lower layers.
  std::vector<std::string> rivals;
  /// Takes this key's place in a job that sets the key `parameter.text_if_set`.
  std::shared_ptr<const JobKey> as_text;
};

/// A selector comes before the keys that depend on it. A key whose default depends on a selector
/// has a row for each default. Plugins add their parameters under "model." and "dataset.".
const std::vector<JobKey>& job_keys();

/// The first row for `name`, or null.
const JobKey* find_job_key(std::string_view name);

/// The key that is set by giving `name` one word: "optimizer.name" for "optimizer". For most keys
/// it is `name` itself.
std::string spelt_out(const std::string& name);

/// Whether null may be written to leave it unset.
inline bool is_optional(const Parameter& parameter) {
  return !parameter.required && parameter.default_value.is_none();
}

/// Whether `key` is nested in `group`, as "optimizer.lr" is in "optimizer".
inline bool is_within(std::string_view key, std::string_view group) {
  return key.size() > group.size() && key[group.size()] == '.' && key.starts_with(group);
}

}  // namespace packrun
