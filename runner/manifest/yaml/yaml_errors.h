#pragma once

#include <string>
#include <string_view>

#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// Turns yaml-cpp's `complaint` at `place` into the mistake that most likely caused it.
/// `unfinished` is the list or mapping that it was reading, if any.
ManifestError explain_syntax_error(std::string_view text, Place place, const std::string& complaint,
                                   const Node* unfinished);

}  // namespace packrun::manifest
