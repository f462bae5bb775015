// The Python objects that a job names: `python: "MODULE:NAME"`, and the arguments beside it.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "runner/job/settings.h"

namespace packrun {

/// The keys whose mapping may name an object.
inline constexpr std::array<std::string_view, 5> kPythonGroups{"model", "dataset", "loss",
                                                               "optimizer", "schedule"};

/// As written and as resolved, the `model.plugin` or `dataset.plugin` of such an object.
inline constexpr const char* kPythonPlugin = "python";

/// Lists the keys of a mapping among the arguments, where dotted keys alone would lose their order,
/// their own dots, or that they are numbers.
inline constexpr std::string_view kKeyOrder = "_keys_";

/// Whether `group`, one of kPythonGroups, comes from Python. A data set may do so split by split.
bool is_python(const Settings& settings, std::string_view group);

/// Whether any group does.
bool uses_python(const Settings& settings);

/// Whether a key within one of kPythonGroups is packrun's own even beside `python`.
bool is_kept_from_python(std::string_view key);

/// The JSON of the object under `prefix`, such as "model." or "dataset.", nested as a user would
/// write it and without packrun's own keys. Those of them that the job sets are named in the list
/// "_packrun_". With no such object it is "{}".
std::string python_call(const Settings& settings, std::string_view prefix);

/// As canonical_json(), but Python reads 1.0 back as a float, and can make an infinity of it.
std::string python_json(const Value& value);

}  // namespace packrun
