// A large run leaves its status in its directory, since its journal takes seconds to replay.
// Nothing depends on the note: without one, the journal gives the same answer.
#pragma once

#include <optional>

#include "runner/views/status/run_status.h"

namespace packrun::views {

/// A run of fewer jobs leaves none.
inline constexpr size_t kLeastJobsForNote = 5000;

/// By the run itself. A status other than `running` must be that of the journal as it now is. Does
/// not wait for the disk, and ignores failure.
void write_status_note(const RunDirectory& directory, const RunStatus& status);

/// None unless the run that wrote it is alive, or ended with it and the journal is as it was then.
std::optional<RunStatus> read_status_note(const RunDirectory& directory);

}  // namespace packrun::views
