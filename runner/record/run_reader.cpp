#include "runner/record/run_reader.h"

#include <fmt/format.h>

#include "runner/support/errors.h"

namespace packrun::record {

namespace fs = std::filesystem;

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

}  // namespace packrun::record
