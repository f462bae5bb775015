#include "runner/record/run_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "runner/record/journal_mark.h"
#include "runner/record/tables.h"
#include "runner/support/errors.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

/// The jobs of results.h5, which is several times faster to read, if the journal would give the
/// same.
std::optional<results::Results> jobs_of_results_file(const RunDirectory& directory) {
  try {
    if (!fs::is_regular_file(directory.results()) ||
        results::read_journal_bytes(directory.results()) == 0 ||
        results::read_journal_mark(directory.results()) != journal_mark(directory)) {
      return std::nullopt;
    }
    results::Results read = results::read_job_tables(directory.results());
    // Whether these still run is for the lock to say.
    const results::Column& states = read.jobs.at("state");
    const auto is_running = [&](size_t row) { return results::text_in(states[row]) == "running"; };
    return std::ranges::any_of(read.jobs.row_indices(), is_running)
               ? std::nullopt
               : std::optional(std::move(read));
  } catch (const SetupError&) {
    return std::nullopt;
  }
}

}  // namespace

void require_run_directory(const RunDirectory& directory) {
  if (has_yet_to_start(directory)) {
    throw SetupError(fmt::format("no run has started in {}", directory.root.string()));
  }
  if (!fs::is_regular_file(directory.journal())) {
    throw SetupError(
        fmt::format("{} is not a run directory: {}", directory.root.string(),
                    fs::exists(directory.root) ? "it has no journal" : "it does not exist"));
  }
}

RunReader::RunReader(RunDirectory directory, Detail detail)
    : directory_(std::move(directory)), detail_(detail) {
  refresh();
}

void RunReader::refresh() {
  require_run_directory(directory_);
  do {
    if (!is_alive() || record_.is_split_open() ||
        std::cmp_less(fs::file_size(directory_.journal()), position_.bytes)) {
      position_ = {};
      record_ = {};
      shares_bytes_ = 0;
    }
    // First, so that a run which is found to have ended has nothing more to add.
    holders_ = find_lock_holders(directory_);
    position_ = read(directory_, position_, is_alive());
  } while (record_.is_split_open() && !read_shares());
  if (!is_alive()) {
    record_.abandon_running();
  }
}

JournalPosition RunReader::read(const RunDirectory& folder, JournalPosition from, bool is_growing) {
  const auto apply = [this](std::string_view json) {
    if (detail_ == Detail::everything || !is_detail(json)) {
      record_.apply(json);
    }
  };
  return read_journal(folder.journal(), apply, from, is_growing ? Tail::growing : Tail::settled);
}

/// False if they have been joined to the run's journal meanwhile.
bool RunReader::read_shares() {
  const std::vector<RunDirectory> folders = share_folders(directory_, record_.split()->serial);
  for (const bool wants_live : {false, true}) {
    record_.abandon_running();
    for (const RunDirectory& folder : folders) {
      const bool is_live = std::ranges::any_of(holders_, [&](const LockHolder& holder) {
        return holder.is_alive && holder.file.parent_path() == folder.root;
      });
      try {
        if (is_live == wants_live) {
          shares_bytes_ +=
              std::max<int64_t>(read(folder, {}, is_live).bytes - journal_header_bytes(), 0);
        }
      } catch (const std::system_error&) {
        if (fs::exists(folder.journal())) {
          throw;
        }
      }
    }
  }
  const auto ignore = [](std::string_view /*json*/) {};
  return read_journal(directory_.journal(), ignore, position_, Tail::growing).bytes ==
         position_.bytes;
}

void RunReader::require_launch() const {
  if (record_.launches().empty()) {
    throw SetupError(
        fmt::format("the run in {} has recorded nothing yet", directory_.root.string()));
  }
}

Record read_record(const RunDirectory& directory, Detail detail) {
  return RunReader(directory, detail).record();
}

void write_results_of_shares(const RunDirectory& directory) {
  // Before the reading, so that it never claims more than the file holds.
  const std::string mark = journal_mark(directory);
  const RunReader run(directory, Detail::everything);
  results::Results tables = tabulate(run.record(), directory);
  tables.journal_mark = mark;
  tables.journal_bytes = run.bytes();
  results::write_results_file(directory.results(), tables);
}

bool has_yet_to_start(const RunDirectory& directory) {
  return fs::is_directory(directory.submission().parent_path()) &&
         !fs::exists(directory.journal()) && !fs::exists(directory.results());
}

fs::path source_file(const fs::path& path) {
  if (!fs::exists(path)) {
    throw SetupError(fmt::format("there is no file or directory {}", path.string()));
  }
  if (!fs::is_directory(path)) {
    return path;
  }
  const RunDirectory directory{path};
  if (!fs::exists(directory.journal()) && !fs::exists(directory.results())) {
    throw SetupError(fmt::format("{} is not a run directory: it has no journal and no results.h5",
                                 path.string()));
  }
  return fs::exists(directory.journal()) && !has_fuller_results(directory) ? directory.journal()
                                                                           : directory.results();
}

results::Results load_job_tables(const fs::path& path) {
  const RunDirectory directory{path};
  const fs::path file = source_file(path);
  if (file != directory.journal()) {
    return results::read_job_tables(file);
  }
  if (std::optional<results::Results> read = jobs_of_results_file(directory)) {
    return std::move(*read);
  }
  return job_tables(read_record(directory, Detail::jobs));
}

results::Results load_results(const fs::path& path) {
  const RunDirectory directory{path};
  const fs::path file = source_file(path);
  return file == directory.journal() ? tabulate(read_record(directory), directory)
                                     : results::read_results_file(file);
}

}  // namespace packrun::record
