// The keys beside `python`. Nothing declares their types, so their text decides.
#pragma once

#include <string>
#include <string_view>

#include "runner/job/job_keys.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// The splits that may each name an object, in a data set that names none as a whole.
inline constexpr std::array<std::string_view, 3> kPythonSplits{"dataset.train", "dataset.val",
                                                               "dataset.test"};

/// The one of kPythonGroups that `key` is or lies within; else empty.
std::string_view python_group_of(std::string_view key);

/// For a key that names an object, what comes before ".python"; else empty.
std::string_view object_named_by(std::string_view key);

/// `schedule.every`, as it is beside `schedule.python`.
const JobKey& python_schedule_interval();

/// Unless it is stated, a DataLoader has its own.
const JobKey& python_batch_size();

/// A key of a mapping, as Python is to get it: a whole number, or text.
Value read_mapping_key(const std::string& text, bool is_quoted);

/// The value of `key`, which is "MODULE:NAME" or an argument. Throws ManifestError.
Value read_python_value(const Node& node, const std::string& key, const PathResolver& paths);

}  // namespace packrun::manifest
