// sbatch's options from where else they come: the command line, and SBATCH_ variables.
#pragma once

#include <string>

#include "runner/manifest/keys/sbatch_options.h"
#include "runner/support/subprocess.h"

namespace packrun::slurm {

/// Reads them as sbatch would. Throws SetupError, also for those that a manifest may not give.
SbatchOptions options_in(const Words& arguments);

/// Those that this process's variables would give sbatch, where they would win over a script's.
/// Those that packrun must choose itself are left out.
SbatchOptions options_in_environment();

/// The names of all such variables, by option.
const std::multimap<std::string, std::string>& option_variables();

/// `over`, and those of `under` that neither repeat nor contradict one of them.
SbatchOptions overlaid(SbatchOptions under, const SbatchOptions& over);

bool asks_for_gpus(const SbatchOptions& options);

}  // namespace packrun::slurm
