#include "runner/cli/sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "runner/results/query/merge.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

/// The same for a directory, with or without a slash, and for its results.h5.
std::string label_of(const std::string& written) {
  const fs::path path = fs::path(written).lexically_normal();
  const bool names_folder = !path.has_filename() || path.filename() == "results.h5";
  return repaired_text(
      (names_folder && path.has_parent_path() ? path.parent_path() : path).string());
}

}  // namespace

Option paths_argument(std::vector<std::string>* target) {
  return {"PATH...", target, "Run directories, finished or not, or .h5 files"};
}

results::Results load_merged(const std::vector<std::string>& paths,
                             results::Results (*load)(const fs::path&)) {
  std::vector<results::Source> sources;
  std::vector<std::string> unstarted;
  for (const std::string& path : paths) {
    if (record::has_yet_to_start({path})) {
      unstarted.push_back(path);
    } else {
      sources.push_back({label_of(path), load(path)});
    }
  }
  if (sources.empty()) {
    throw SetupError(printable(fmt::format("no run has started in {}", fmt::join(paths, ", "))));
  }
  for (const std::string& path : unstarted) {
    std::cerr << printable("note: " + path + " is left out, since no run has started there") + '\n';
  }
  return results::merge(std::move(sources));
}

void check_output(const fs::path& output, bool (*is_earlier_output)(const fs::path&),
                  const std::vector<std::string>& paths) {
  const auto refuse = [&](std::string_view reason) {
    throw SetupError(
        fmt::format("cannot write {}: {}. Choose another --output", output.string(), reason));
  };
  if (!output.has_filename()) {
    refuse("it is not the name of a file");
  }
  const RunDirectory folder{fs::absolute(output).parent_path()};
  if (!fs::is_directory(folder.root)) {
    refuse("its directory does not exist");
  }
  if (fs::exists(folder.journal()) && output.filename() == folder.results().filename()) {
    refuse("it belongs to the run in that directory");
  }
  if (!fs::exists(output)) {
    return;
  }
  for (const std::string& path : paths) {
    if (!record::has_yet_to_start({path}) && fs::equivalent(output, record::source_file(path))) {
      refuse("it is one of the inputs");
    }
  }
  if (!fs::is_regular_file(output) || (!fs::is_empty(output) && !is_earlier_output(output))) {
    refuse("it exists, and is not of the kind that this command writes");
  }
}

}  // namespace packrun::cli
