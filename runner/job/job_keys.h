// The keys of a job. Validation, defaults, job ids and sharing keys all come from this one table.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/plugin_description.h"
#include "runner/job/settings.h"

namespace packrun {

/// What a key accepts beyond its parameter's type.
enum class Syntax : uint8_t {
  plain,
  or_auto,      ///< also the text "auto"
  interval,     ///< also "N steps" or "N epochs"
  command,      ///< also one text, which is split into words
  param,        ///< any number, text or list
  duration,     ///< also "90s", "2h" or "04:00:00", which become seconds
  label,        ///< text, or a number or a truth value if it is spelt as packrun spells one
  python,       ///< whatever Python is to be given, of any type
  or_balanced,  ///< also the text "balanced", in place of a list
  groups,       ///< a list of mappings as in `optimizer.groups`, which becomes JSON text
};

/// What two jobs cannot share if they differ in a key. Each is one of sharing_keys.h.
enum class Effects : uint8_t {
  nothing = 0,
  kernels = 1,     ///< a capture check and a profile
  data = 2,        ///< a loaded data set
  model = 4,       ///< a built model
  validation = 8,  ///< an inspection, which `kernels` and `data` imply
};

constexpr Effects operator|(Effects one, Effects other) {
  return static_cast<Effects>(static_cast<uint8_t>(one) | static_cast<uint8_t>(other));
}

/// A key applies to a job if `selector` does and has one of `values`. With none, it always does.
struct Condition {
  std::string selector;
  std::vector<std::string> values;
};

/// The keys that conditions ask about.
inline constexpr std::array<std::string_view, 5> kSelectors{
    "task", "optimizer.name", "schedule.name", "early_stop.method", "save.weights"};

struct JobKey {
  static constexpr int kUnranked = 1000;

  /// Whether a job that the key applies to must set it.
  bool is_required(const Settings& settings) const;

  Parameter parameter;
  Effects affects = Effects::nothing;  ///< for a plugin's parameter, see keys_affecting()
  /// Its place in computation_key(), under which profiles are cached. A new key needs none.
  int rank = kUnranked;
  Condition only_if;
  Condition required_if;  ///< narrows `parameter.required`
  Syntax syntax = Syntax::plain;
  bool excludes_minimum = false;
  bool excludes_maximum = false;
  bool in_id = true;
  bool suits_commands = false;  ///< without this, a key with no `only_if` is for models alone
  /// Other ways to say the same thing. Setting this key replaces them in lower layers.
  std::vector<std::string> rivals;
  /// Takes this key's place in a job that sets the key `parameter.text_if_set`.
  std::shared_ptr<const JobKey> as_text;
};

/// A selector comes before the keys that depend on it. A key whose default depends on a selector
/// has a row for each default. Plugins add their parameters under "model." and "dataset.".
const std::vector<JobKey>& job_keys();

/// One key, or all that start with `name`, rows of the table or not.
struct KeyPattern {
  int rank = JobKey::kUnranked;
  std::string name;
  bool is_prefix = false;

  bool covers(std::string_view key) const {
    return is_prefix ? key.starts_with(name) : key == name;
  }
  auto operator<=>(const KeyPattern&) const = default;
};

/// A plugin's parameters affect what its own row does. Of the other settings that are no rows,
/// `from` affects validation, and those such as `parent` and `after` nothing.
std::set<KeyPattern> keys_affecting(Effects effect);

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
