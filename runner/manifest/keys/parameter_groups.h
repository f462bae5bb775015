// The value of `optimizer.groups`.
#pragma once

#include "runner/job/value.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

inline constexpr const char* kGroupsForm =
    "a list of {match: [PATTERN, ...], lr: X, weight_decay: Y}";

/// As JSON text in one spelling, since ids are made of it; none for an empty list. Throws
/// ManifestError.
Value read_parameter_groups(const Node& node, const PathResolver& paths);

}  // namespace packrun::manifest
