// Reading the keys at the top of a manifest.
#pragma once

#include "runner/manifest/entries/outline.h"

namespace packrun::manifest {

/// Fills in `outline` from the document and the KEY=VALUE overrides. Throws ManifestError if
/// nothing more can be checked, as when there are too many jobs.
void read_outline(const Node& document, const std::vector<std::string>& overrides,
                  const PathResolver& paths, DiagnosticSink& sink, Outline& outline);

}  // namespace packrun::manifest
