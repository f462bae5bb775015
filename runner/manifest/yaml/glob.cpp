#include "runner/manifest/yaml/glob.h"

#include <fnmatch.h>

#include <algorithm>

#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kWildcards = "*?[";

Path below(const Path& folder, const std::string& written, const std::string& name) {
  return {fs::path(folder.written) / written, fs::path(folder.resolved) / name};
}

// Links are not followed, so a loop of them ends.
void add_folder_tree(const Path& folder, std::vector<Path>& folders) {
  folders.push_back(folder);
  for (const std::string& name : names_in(folder.resolved)) {
    const Path child = below(folder, name, name);
    std::error_code error;
    if (!name.starts_with('.') && fs::is_directory(fs::symlink_status(child.resolved, error))) {
      add_folder_tree(child, folders);
    }
  }
}

std::vector<Path> match_part(const std::vector<Path>& folders, const std::string& part,
                             const std::string& expanded) {
  std::vector<Path> matches;
  for (const Path& folder : folders) {
    if (part == "**") {
      add_folder_tree(folder, matches);
    } else if (part.find_first_of(kWildcards) == std::string::npos) {
      Path child = below(folder, part, expanded);
      if (std::error_code error; fs::exists(child.resolved, error)) {
        matches.push_back(std::move(child));
      }
    } else {
      for (const std::string& name : names_in(folder.resolved)) {
        if (::fnmatch(expanded.c_str(), name.c_str(), FNM_PERIOD) == 0) {
          matches.push_back(below(folder, name, name));
        }
      }
    }
  }
  return matches;
}

}  // namespace

std::vector<Path> match_files(const Node& pattern, const PathResolver& paths) {
  const std::string& text = pattern.text;
  auto& known = paths.lookups().matches;
  if (const auto found = known.find(text); found != known.end()) {
    return found->second;
  }
  // The folders before the first wildcard are an ordinary path, whatever they expand to.
  const size_t start = text.rfind('/', text.find_first_of(kWildcards)) + 1;
  const std::string fixed = text.substr(0, start);
  const fs::path folder = paths.resolve(fixed, pattern.place);

  std::vector<Path> matches{{fixed, folder}};
  const fs::path parts = text.substr(start) + (fs::path(text).filename() == "**" ? "/*" : "");
  for (const fs::path& part : parts) {
    matches = match_part(matches, part, paths.expand_variables(part.native(), pattern.place));
  }
  if (matches.empty()) {
    throw ManifestError{
        pattern.place,
        "the pattern " + in_quotes(text) + " matches nothing in " + in_quotes(folder.string()),
        suggest_file(folder)};
  }
  std::ranges::sort(matches, natural_less, &Path::written);
  return known[text] = std::move(matches);
}

}  // namespace packrun::manifest
