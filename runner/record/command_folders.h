// A command goes on from whatever it finds in its folder. So what it left for other inputs, or
// before it is run afresh, moves to RunDirectory::superseded(), with its metrics and its log.
#pragma once

#include "runner/job/run_directory.h"
#include "runner/record/record.h"

namespace packrun::record {

/// Moves the files of the job's finished result, unless they have been moved already.
void set_result_aside(const RunDirectory& directory, const JobRecord& job);

/// Also those of an attempt that has not finished.
void set_all_aside(const RunDirectory& directory, const JobRecord& job);

/// Undoes set_result_aside(), and drops what an attempt has made since.
void bring_result_back(const RunDirectory& directory, const JobRecord& job);

}  // namespace packrun::record
