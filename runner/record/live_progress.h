// How far a live run has got. It is too fleeting for the journal, and nothing depends on it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runner/job/run_directory.h"

namespace packrun::record {

struct LiveJob {
  double fraction = 0;
  std::string metric;  ///< the one that says most about it; empty before its first epoch ends
  double value = 0;    ///< that metric's latest
};

struct LiveProgress {
  std::optional<double> seconds_left;
  std::map<std::string, LiveJob> jobs;  ///< the running ones, by id
};

/// Does not wait for the disk, and ignores failure.
void write_live_progress(const RunDirectory& directory, const LiveProgress& progress);

/// Empty if there is none. That of a split run is of all its shares.
LiveProgress read_live_progress(const RunDirectory& directory);

void remove_live_progress(const RunDirectory& directory);

}  // namespace packrun::record
