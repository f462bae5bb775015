#include "runner/record/journal_mark.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "runner/record/journal.h"
#include "runner/record/share.h"
#include "runner/results/hdf5/results_file.h"
#include "runner/support/errors.h"
#include "runner/support/hash.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

std::string end_of_journal(const RunDirectory& directory, uintmax_t size) {
  constexpr uintmax_t kEndBytes = 4096;
  std::string end(std::min(size, kEndBytes), '\0');
  std::ifstream(directory.journal(), std::ios::binary)
      .seekg(static_cast<std::streamoff>(size - end.size()))
      .read(end.data(), std::ssize(end));
  return end;
}

uintmax_t journal_bytes_of(const fs::path& file) try {
  const uintmax_t bytes = results::read_journal_bytes(file);
  // packrun 0.1.0 has it only at the start of the mark.
  return bytes > 0 ? bytes : std::strtoull(results::read_journal_mark(file).c_str(), nullptr, 10);
} catch (const SetupError&) {
  return 0;
}

}  // namespace

// A journal only grows, and its last records hold times, so its size and end tell its state.
std::string journal_mark(const RunDirectory& directory) {
  const uintmax_t size = fs::file_size(directory.journal());
  return fmt::format("{}-{}", journal_bytes(directory),
                     stable_hash(end_of_journal(directory, size)));
}

uintmax_t journal_bytes(const RunDirectory& directory) {
  const auto header = static_cast<uintmax_t>(journal_header_bytes());
  uintmax_t bytes = 0;
  // The shares first, since they are removed only after they have been joined.
  for (const RunDirectory& share : share_folders(directory)) {
    std::error_code is_gone;
    const uintmax_t size = fs::file_size(share.journal(), is_gone);
    bytes += is_gone ? 0 : std::max(size, header) - header;
  }
  return bytes + fs::file_size(directory.journal());
}

bool has_fuller_results(const RunDirectory& directory) {
  if (!fs::exists(directory.results())) {
    return false;
  }
  // In this order, since a live run adds to its journal first.
  const uintmax_t then = journal_bytes_of(directory.results());
  return journal_bytes(directory) < std::max<uintmax_t>(then, 1);
}

void protect_fuller_results(const RunDirectory& directory, bool has_launch,
                            const std::function<void(const std::string&)>& tell) {
  if (!fs::exists(directory.results()) || (has_launch && !has_fuller_results(directory))) {
    return;
  }
  if (!has_launch ||
      !end_of_journal(directory, fs::file_size(directory.journal())).ends_with('\n')) {
    throw SetupError(fmt::format(
        "{} has been cut short, so a run would replace results in {} that it no longer has. Copy "
        "the journal again, move that file, or choose another --output",
        directory.journal().string(), directory.results().string()));
  }
  const fs::path kept =
      directory.superseded().root / fmt::format("results-{:.3f}.h5", seconds_since_epoch());
  fs::create_directories(kept.parent_path());
  fs::rename(directory.results(), kept);
  if (tell) {
    tell("note: the journal has lost its end, so the earlier results are kept as " + kept.string());
  }
}

}  // namespace packrun::record
