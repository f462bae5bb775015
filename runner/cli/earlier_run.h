// What a run directory already holds, as it bears on a manifest that is about to use it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/record/record.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {

/// The value of --output.
using Output = std::optional<std::string>;

RunDirectory directory_for(const Manifest& manifest, const Output& output);

/// Says on standard error how many finished jobs have other inputs now, and for which files, and
/// returns those sentences. Throws SetupError if nobody chose the directory, and it is that of
/// another manifest. `held` is the record, if the command has taken the directory over.
std::vector<std::string> review_earlier_run(const CheckedManifest& checked, const Output& output,
                                            const record::Record* held = nullptr);

/// For a command that does not depend on the directory, and so only mentions what a run would
/// refuse.
std::vector<std::string> mention_earlier_run(const CheckedManifest& checked, const Output& output);

}  // namespace packrun::cli
