// How far a live run has got. It is too fleeting for the journal, and nothing depends on it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runner/protocol/run_directory.h"

namespace packrun::record {

struct LiveProgress {
  std::optional<double> seconds_left;
  std::map<std::string, double> fractions;  ///< of running jobs, by id
};

/// Does not wait for the disk, and ignores failure.
void write_live_progress(const RunDirectory& directory, const LiveProgress& progress);

/// Empty if there is none.
LiveProgress read_live_progress(const RunDirectory& directory);

void remove_live_progress(const RunDirectory& directory);

}  // namespace packrun::record
