#pragma once

#include <vector>

#include "runner/manifest/yaml/paths.h"

namespace packrun::manifest {

/// The matches of the scalar `pattern`, in natural order. Each is written as the pattern was, with
/// only its wildcards filled in. Throws ManifestError if there is none.
std::vector<Path> match_files(const Node& pattern, const PathResolver& paths);

}  // namespace packrun::manifest
