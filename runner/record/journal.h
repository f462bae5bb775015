// An append-only file of checksummed records, one to a line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "runner/support/files.h"

namespace packrun::record {

using RecordVisitor = std::function<void(std::string_view json)>;

/// The end of a whole line.
struct JournalPosition {
  int64_t bytes = 0;
  int64_t lines = 0;
};

enum class Tail {
  settled,
  /// Over NFS, bytes that another host is appending can read as zeros at first. Reading stops
  /// there.
  growing,
};

/// Visits each whole record after `from`, and returns where they end; a last line that was cut
/// short is left out. Changes nothing, and may be used while a run appends. Throws SetupError,
/// naming the line, for any other damage, for a newer version, or if `visit` throws.
JournalPosition read_journal(const std::filesystem::path& path, const RecordVisitor& visit,
                             JournalPosition from = {}, Tail tail = Tail::settled);

/// The size of a journal without records.
int64_t journal_header_bytes();

/// Its owner must hold the RunLock.
class JournalWriter {
 public:
  /// Opens or creates the journal, and reads it as read_journal does.
  JournalWriter(std::filesystem::path path, const RecordVisitor& visit);

  /// Buffers the record.
  void append(std::string_view json);

  /// Writes the buffered records to the disk. If that fails they stay buffered, and it can be
  /// tried again.
  void sync();

  /// The same through a copy, so that a crash leaves all of the buffered records or none.
  void sync_through_copy();

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t synced_bytes_;
  bool may_have_torn_tail_ = true;
  std::string buffer_;
};

}  // namespace packrun::record
