// The journal that a process may write, the run's or a share's, with the lock that allows it.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "runner/record/journal.h"
#include "runner/record/record.h"
#include "runner/record/share.h"

namespace packrun::record {

class OwnJournal {
 public:
  /// Replays into the empty `record`, which must outlive it. If other shares of a like split are
  /// alive, it becomes one more. Otherwise it takes the whole directory, or throws LockedError.
  /// Where the directory has had shares, the caller must hold the gate.
  OwnJournal(RunDirectory directory, const std::optional<Share>& share, Record& record,
             RunLock::WaitNotice on_wait);

  /// Whether no other process works in the directory.
  bool has_whole_run() const { return folder_.root == directory_.root; }
  /// That of the journal and the lock.
  const RunDirectory& folder() const { return folder_; }

  /// Gives up the whole directory for a share of the record's open split.
  void move_to_share(int index);

  void append(std::string_view json) { writer_->append(json); }

  // These throw once another process has taken over.
  void check() const { lock_->check(); }
  void sync();

 private:
  void open(const RunDirectory& folder);
  void join_shares();

  RunDirectory directory_;
  Record* record_;
  RunLock::WaitNotice on_wait_;
  RunDirectory folder_;
  std::unique_ptr<RunLock> lock_;
  std::optional<JournalWriter> writer_;
};

/// Whether the share can be one of that split.
bool is_split_for(const Split& split, const Share& share);

}  // namespace packrun::record
