// How a run's results.h5 stands to its journal.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "runner/job/run_directory.h"

namespace packrun::record {

/// Names the present state of the run's journal, and of those of its shares.
std::string journal_mark(const RunDirectory& directory);

/// The size that the journal would have if those of the shares were joined to it.
uintmax_t journal_bytes(const RunDirectory& directory);

/// Whether results.h5 was made from more than the journal now holds, as after a copy that ran out
/// of room.
bool has_fuller_results(const RunDirectory& directory);

/// Throws SetupError if a run would replace results that the journal has lost. If it was cut at the
/// end of a line, as the advice on damage says, they are set aside instead, and `tell` hears where.
void protect_fuller_results(const RunDirectory& directory, bool has_launch,
                            const std::function<void(const std::string&)>& tell);

}  // namespace packrun::record
