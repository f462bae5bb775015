// Reading a run directory from outside, whether its run is alive, finished or killed.
#pragma once

#include <optional>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/record/journal.h"
#include "runner/record/record.h"
#include "runner/record/share.h"
#include "runner/results/hdf5/results_file.h"

namespace packrun::record {

/// Throws SetupError unless it has a journal.
void require_run_directory(const RunDirectory& directory);

enum class Detail {
  jobs,  ///< no history and no decisions, which are most of a journal
  everything,
};

/// Changes nothing, and needs only to read. Throws SetupError if this is no run directory, or its
/// journal is damaged.
class RunReader {
 public:
  RunReader(RunDirectory directory, Detail detail);

  /// Reads what the run has added since.
  void refresh();

  /// Unless the run is alive, no job is `running`.
  const Record& record() const& { return record_; }
  Record record() && { return std::move(record_); }

  const RunDirectory& directory() const { return directory_; }

  /// Of the run or its shares, the live ones first. None if all have ended in good order.
  const std::vector<LockHolder>& holders() const { return holders_; }
  std::optional<LockHolder> holder() const {
    return holders_.empty() ? std::nullopt : std::optional(holders_.front());
  }
  bool is_alive() const { return !holders_.empty() && holders_.front().is_alive; }

  /// How much it has read, as journal_bytes() counts.
  uintmax_t bytes() const { return static_cast<uintmax_t>(position_.bytes + shares_bytes_); }

  /// Throws SetupError unless the record has a launch.
  void require_launch() const;

 private:
  JournalPosition read(const RunDirectory& folder, JournalPosition from, bool is_growing);
  bool read_shares();

  RunDirectory directory_;
  Detail detail_;
  JournalPosition position_;
  Record record_;
  int64_t shares_bytes_ = 0;
  std::vector<LockHolder> holders_;
};

Record read_record(const RunDirectory& directory, Detail detail = Detail::everything);

/// Replaces results.h5 with what the run and its shares have recorded.
void write_results_of_shares(const RunDirectory& directory);

/// Whether `packrun submit` has made the folder, and no run has started in it.
bool has_yet_to_start(const RunDirectory& directory);

// The tables of a results file or a run directory. These throw SetupError.

/// The file that is read: a directory's journal if it has all of one, since its results.h5 may be
/// behind.
std::filesystem::path source_file(const std::filesystem::path& path);

/// Only `jobs` and `superseded`.
results::Results load_job_tables(const std::filesystem::path& path);

results::Results load_results(const std::filesystem::path& path);

}  // namespace packrun::record
