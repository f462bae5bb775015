#include "runner/manifest/yaml/paths.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "runner/manifest/yaml/wording.h"
#include "runner/support/environment.h"
#include "runner/support/python.h"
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

// Empty if there is no such user: "~draft.csv" is then a file's name, as it is to a shell.
std::string home_of(const std::string& user) {
  const char* home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home != 0) {
    return home;
  }
  const passwd* entry = user.empty() ? ::getpwuid(::getuid()) : ::getpwnam(user.c_str());
  return entry != nullptr ? entry->pw_dir : "";
}

// The last part keeps its name even if it is a link, since readers go by the extension.
fs::path tidy(const fs::path& path) {
  const bool keeps_name = path.has_filename() && path.filename() != "." && path.filename() != "..";
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(keeps_name ? path.parent_path() : path, error);
  if (error) {
    return path;
  }
  return keeps_name ? folder / path.filename() : folder;
}

}  // namespace

std::string PathResolver::expand_variables(std::string_view text, Place place) const {
  std::string expanded;
  for (size_t start = text.find("${"); start != std::string::npos; start = text.find("${")) {
    const size_t end = text.find('}', start);
    if (end == std::string::npos) {
      throw ManifestError{place, "the '${' in " + in_quotes(text) + " has no '}'",
                          "inside {...} or [...], put the path in quotes"};
    }
    const std::string name(text.substr(start + 2, end - start - 2));
    const auto known = lookups_->variables.find(name);
    const char* value =
        known != lookups_->variables.end() ? known->second.c_str() : std::getenv(name.c_str());
    const bool is_unset = value == nullptr || *value == 0;
    if (is_late(name)) {
      expanded.append(text.substr(0, start)).append(is_unset ? "/${" + name + "}" : value);
      text.remove_prefix(end + 1);
      continue;
    }
    if (is_unset) {
      throw ManifestError{place,
                          fmt::format("the environment variable {} is {}", in_quotes(name),
                                      value == nullptr ? "not set" : "empty"),
                          "export it, or write the path in full"};
    }
    lookups_->variables.try_emplace(name, value);
    expanded.append(text.substr(0, start)).append(value);
    text.remove_prefix(end + 1);
  }
  return expanded.append(text);
}

PathResolver::PathResolver(const fs::path& manifest, Lookups& lookups, Purpose purpose,
                           std::string setup)
    : folder_(fs::absolute(manifest).parent_path()),
      lookups_(&lookups),
      purpose_(purpose),
      setup_(std::move(setup)) {}

bool PathResolver::is_late(const std::string& variable) const {
  if (purpose_ == Purpose::run || lookups_->variables.contains(variable)) {
    return false;
  }
  // Sites give each job a TMPDIR of its own, and a module may set any variable.
  const std::string assignment = "?(*[!A-Za-z0-9_])" + variable + "=*";
  return variable.starts_with("SLURM_") ||
         (!setup_.empty() && (variable == "TMPDIR" || text_variable(variable.c_str()).empty() ||
                              ::fnmatch(assignment.c_str(), setup_.c_str(), FNM_EXTMATCH) == 0));
}

bool PathResolver::has_late_variable(std::string_view written) const {
  for (size_t start = 0; (start = written.find("${", start)) != std::string::npos;) {
    start += 2;
    if (is_late(std::string(written.substr(start, written.find('}', start) - start)))) {
      return true;
    }
  }
  return false;
}

bool PathResolver::awaits(std::string_view written, const fs::path& resolved) const {
  // A missing file in the project itself is more likely a typing mistake, unless `setup` names it.
  const bool may_be_made =
      !setup_.empty() &&
      (written.find_first_of("/$") == 0 || setup_.find(resolved.filename()) != std::string::npos);
  if (purpose_ == Purpose::run || !(may_be_made || has_late_variable(written))) {
    return false;
  }
  if (first_awaited_.empty()) {
    first_awaited_ = written;
  }
  return true;
}

fs::path PathResolver::resolve(std::string_view written, Place place) const {
  std::string home;
  if (written.starts_with('~')) {
    const size_t end = std::min(written.find('/'), written.size());
    home = home_of(std::string(written.substr(1, end - 1)));
    written.remove_prefix(home.empty() ? 0 : end);
  }
  const fs::path start = place.on_command_line ? fs::current_path() : folder_;
  return tidy(start / (home + expand_variables(written, place)));
}

Path PathResolver::existing(const Node& node, std::string_view key) const {
  const fs::path resolved =
      node.matched_file.empty() ? resolve(node.text, node.place) : tidy(node.matched_file);
  if (::access(resolved.c_str(), R_OK) == 0) {
    return {node.text, resolved.string()};
  }
  const int error = errno;
  if (error == ENOENT && awaits(node.text, resolved)) {
    return {node.text, resolved.string()};
  }
  const std::string subject = in_quotes(key) + " names " + in_quotes(resolved.string());
  if (error == ENOENT) {
    throw ManifestError{node.place, subject + ", which does not exist",
                        advice_on_missing(node, resolved)};
  }
  throw ManifestError{node.place, subject + ", which cannot be read: " + std::strerror(error)};
}

std::string PathResolver::advice_on_missing(const Node& node, const fs::path& resolved) const {
  if (std::error_code error; fs::is_symlink(resolved, error)) {
    return "it is a link to " + in_quotes(fs::read_symlink(resolved, error).string());
  }
  if (node.text.find('\\') != std::string::npos) {
    return "use '/' between folders";
  }
  if (node.text.find_first_of("*?") != std::string::npos) {
    return "for one job per match, write {glob: PATTERN} as an axis under sweep.grid";
  }
  if (node.text.find('$') != std::string::npos && node.text.find("${") == std::string::npos) {
    return "a variable is written ${NAME}";
  }
  if (searches_left_ > 0) {
    --searches_left_;
    if (std::string near = suggest_file(resolved); !near.empty()) {
      return near;
    }
  }
  const bool is_relative = node.text.find_first_of("/~$") != 0;
  return is_relative && !node.place.on_command_line
             ? "a relative path starts from the manifest's folder"
             : "";
}

std::string suggest_file(const fs::path& path) {
  fs::path folder;
  for (const fs::path& part : path) {
    if (std::error_code error; fs::exists(folder / part, error)) {
      folder /= part;
      continue;
    }
    const Names names = names_in(folder.empty() ? "." : folder);
    const auto other_extension = std::ranges::find_if(names, [&](const fs::path& name) {
      return name.stem() == part || name == part.stem() || name.stem() == part.stem();
    });
    const auto near =
        other_extension != names.end() ? *other_extension : nearest_word(part.string(), names);
    return near ? did_you_mean((folder / *near).string()) : "";
  }
  return "";
}

std::vector<std::string> names_in(const fs::path& folder) {
  Names names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().filename() != kBytecodeFolder) {
      names.push_back(entry->path().filename().string());
    }
  }
  std::ranges::sort(names);
  return names;
}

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
  if (matches.empty() && paths.awaits(text, paths.resolve(text, pattern.place))) {
    return {{text, paths.resolve(text, pattern.place)}};  // one job stands for those to come
  }
  if (matches.empty()) {
    throw ManifestError{
        pattern.place,
        "the pattern " + in_quotes(text) + " matches nothing in " + in_quotes(folder.string()),
        suggest_file(folder)};
  }
  std::ranges::sort(matches, natural_less, &Path::written);
  return paths.has_late_variable(text) ? matches : known[text] = matches;
}

}  // namespace packrun::manifest
