// A run that is split among several processes, such as the tasks of a Slurm array.
//
// Each share has a folder with a journal and a lock of its own, and writes only of its own jobs, so
// the record is the run's journal followed by theirs in any order. Whoever finds no share alive
// joins their journals to the run's, and may split it anew. Shares come, go and write results.h5
// one at a time, through the gate: the lock of the folder that holds theirs.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/record/run_lock.h"

namespace packrun {

struct Share {
  int index = 0;
  int count = 1;
  /// Names a submission, whose shares balance what is left afresh. With none, any split will do.
  std::string token;

  /// Such as "0/3".
  std::string name() const { return std::to_string(index) + '/' + std::to_string(count); }
};

namespace record {

RunDirectory share_folder(const RunDirectory& directory, int split_serial, int index);

/// Those that exist, in order: of one split, or with a serial of 0 of any.
std::vector<RunDirectory> share_folders(const RunDirectory& directory, int split_serial = 0);

/// Of the run itself and of its shares, dead ones too. The live ones come first.
std::vector<LockHolder> find_lock_holders(const RunDirectory& directory);

/// Waits for its turn.
std::unique_ptr<RunLock> pass_gate(const RunDirectory& directory);

}  // namespace record
}  // namespace packrun
