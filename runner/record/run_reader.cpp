#include "runner/record/run_reader.h"

#include <fmt/format.h>

#include <algorithm>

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
  if (!is_alive() || std::cmp_less(fs::file_size(directory_.journal()), position_.bytes)) {
    position_ = {};
    record_ = {};
  }
  // First, so that a run which is found to have ended has nothing more to add.
  holder_ = find_lock_holder(directory_.root);
  const auto apply = [this](std::string_view json) {
    if (detail_ == Detail::everything || !is_detail(json)) {
      record_.apply(json);
    }
  };
  position_ = read_journal(directory_.journal(), apply, position_,
                           is_alive() ? Tail::growing : Tail::settled);
  if (!is_alive()) {
    record_.abandon_running();
  }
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
