#include "runner/record/own_journal.h"

#include <algorithm>
#include <list>
#include <utility>

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

bool looks_alive(const RunDirectory& folder) {
  const std::optional<LockHolder> holder = find_lock_holder(folder.root);
  return holder && holder->is_alive;
}

}  // namespace

bool is_split_for(const Split& split, const Share& share) {
  return split.count == share.count && (share.token.empty() || share.token == split.token);
}

OwnJournal::OwnJournal(RunDirectory directory, const std::optional<Share>& share, Record& record,
                       RunLock::WaitNotice on_wait)
    : directory_(std::move(directory)), record_(&record), on_wait_(std::move(on_wait)) {
  open(directory_);
  const bool may_join = share && record.is_split_open() && is_split_for(*record.split(), *share);
  if (!may_join || std::ranges::none_of(share_folders(directory_), looks_alive)) {
    try {
      join_shares();
      return;
    } catch (const LockedError&) {
      if (!may_join) {
        throw;
      }
    }
  }
  move_to_share(share->index);
}

void OwnJournal::move_to_share(int index) {
  const RunDirectory folder = share_folder(directory_, record_->split().value().serial, index);
  fs::create_directories(folder.root);
  open(folder);
}

void OwnJournal::sync() {
  check();
  writer_->sync();
  check();  // so whoever takes over will read what was just written
}

void OwnJournal::open(const RunDirectory& folder) {
  lock_ = std::make_unique<RunLock>(folder.root, on_wait_);
  folder_ = folder;
  if (lock_->was_taken_on_presumption() && fs::exists(folder.journal())) {
    // If the earlier run wakes in the middle of a write, that goes to a file without a name.
    replace_file(folder.journal(),
                 [&](const fs::path& temporary) { fs::copy_file(folder.journal(), temporary); });
  }
  writer_.emplace(folder.journal(), [this](std::string_view json) { record_->apply(json); });
}

/// Changes nothing if it throws LockedError.
void OwnJournal::join_shares() {
  const std::vector<RunDirectory> folders = share_folders(directory_);
  std::list<RunLock> locks;
  for (const RunDirectory& folder : folders) {
    if (find_lock_holder(folder.root)) {
      locks.emplace_back(folder.root, on_wait_);
    }
  }
  if (record_->is_split_open()) {
    const auto take = [this](std::string_view json) {
      record_->apply(json);
      append(json);
    };
    const int serial = record_->split().value().serial;
    for (const RunDirectory& folder : share_folders(directory_, serial)) {
      if (fs::exists(folder.journal())) {
        read_journal(folder.journal(), take);
      }
    }
    take(encode(Joined{serial}));
    check();
    writer_->sync_through_copy();
  }
  for (const RunDirectory& folder : folders) {
    std::error_code ignored;  // NFS keeps a file that is open somewhere
    fs::remove_all(folder.root, ignored);
  }
}

}  // namespace packrun::record
