#include "runner/record/live_progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <system_error>

#include "runner/record/fact_file.h"
#include "runner/record/share.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kJobPrefix = "job.";

// Hidden, so that it cannot be a user's own file.
fs::path file_in(const RunDirectory& directory) {
  return directory.root / ".packrun-progress";
}

std::string after_first_word(const std::string& text) {
  const size_t space = text.find(' ');
  return space == std::string::npos ? "" : text.substr(space + 1);
}

}  // namespace

void write_live_progress(const RunDirectory& directory, const LiveProgress& progress) {
  Facts facts;
  if (progress.seconds_left) {
    facts["seconds_left"] = fmt::format("{:.1f}", *progress.seconds_left);
  }
  for (const auto& [id, job] : progress.jobs) {
    facts[std::string(kJobPrefix) + id] =
        fmt::format("{:.4f} {} {}", job.fraction, job.value, job.metric);
  }
  write_fleeting_file(file_in(directory), fact_text(facts));
}

LiveProgress read_live_progress(const RunDirectory& directory) {
  LiveProgress progress;
  for (const RunDirectory& folder : share_folders(directory)) {
    if (const auto holder = find_lock_holder(folder.root); holder && holder->is_alive) {
      LiveProgress share = read_live_progress(folder);
      progress.seconds_left = std::max(progress.seconds_left, share.seconds_left);
      progress.jobs.merge(share.jobs);
    }
  }
  for (const auto& [key, text] : read_facts(file_in(directory))) {
    const double number = number_in(text);
    if (!std::isfinite(number) || number < 0) {
      continue;
    }
    if (key == "seconds_left") {
      progress.seconds_left = number;
    } else if (key.starts_with(kJobPrefix)) {
      const std::string rest = after_first_word(text);
      progress.jobs[key.substr(kJobPrefix.size())] = {number, after_first_word(rest),
                                                      number_in(rest)};
    }
  }
  return progress;
}

void remove_live_progress(const RunDirectory& directory) {
  std::error_code ignored;
  fs::remove(file_in(directory), ignored);
}

}  // namespace packrun::record
