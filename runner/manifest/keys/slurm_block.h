// The manifest's `slurm` key.
#pragma once

#include "runner/manifest/keys/sbatch_options.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {

/// The options of sbatch that packrun knows and allows. A site's plugins may add others.
Names sbatch_option_names();

/// Null for an option that a user may give.
const char* why_sbatch_option_is_refused(const std::string& name);

/// False for a flag, for one whose value may be left out, and for an unknown one.
bool sbatch_option_needs_value(const std::string& name);

/// Whether it is a value of --signal on which a run saves its jobs.
bool is_warning_signal(const std::string& text);

/// A time as Slurm writes it, also for such as "4h". None if the text is no time.
std::optional<std::string> sbatch_time(const std::string& text);

/// Reports each option that is wrong, and leaves it out. Throws ManifestError if `node` is no
/// mapping.
SbatchOptions read_slurm_block(const Node& node, const PathResolver& paths, DiagnosticSink& sink);

}  // namespace packrun::manifest
