// The manifest's `slurm` key.
#pragma once

#include "runner/manifest/keys/sbatch_options.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {

/// The options of sbatch that packrun knows and allows. A site's plugins may add others.
Names sbatch_option_names();

/// Reports each option that is wrong, and leaves it out. Throws ManifestError if `node` is no
/// mapping.
SbatchOptions read_slurm_block(const Node& node, const PathResolver& paths, DiagnosticSink& sink);

}  // namespace packrun::manifest
