#include "runner/manifest/expansion/plugin_catalog.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {

namespace fs = std::filesystem;

JobKey key_of(const Parameter& parameter, PluginKind kind) {
  JobKey key{parameter};
  key.parameter.name = fmt::format("{}.{}", name_of(kind), parameter.name);
  if (!parameter.text_if_set.empty()) {
    key.parameter.text_if_set = fmt::format("{}.{}", name_of(kind), parameter.text_if_set);
    auto as_text = std::make_shared<JobKey>(key);
    as_text->parameter.type = ValueType::text;
    key.as_text = std::move(as_text);
  }
  return key;
}

PluginCatalog::PluginCatalog(const std::vector<std::filesystem::path>& folders,
                             DescribePlugin describe, const Outline& outline,
                             const PathResolver& paths, DiagnosticSink& diagnostics)
    : describe_(std::move(describe)),
      outline_(outline),
      paths_(paths),
      diagnostics_(diagnostics),
      folders_(outline.plugin_path) {
  folders_.insert(folders_.end(), folders.begin(), folders.end());
}

PluginCatalog::Found PluginCatalog::find(const Assignment& assignment, PluginKind kind) {
  const Node& node = *assignment.value;
  const std::string& key = assignment.key();
  try {
    if (node.kind != Kind::scalar || node.text.empty()) {
      throw wrong_value(node, key, "a plugin's name, or the path of its .so file",
                        node.kind == Kind::list ? "to try each, list them under sweep.grid" : "");
    }
    if (node.text == kPythonPlugin) {
      const Path none{kPythonPlugin, kPythonPlugin};
      return {&at(none, kind), none};
    }
    const bool is_path =
        node.text.find_first_of("/$") != std::string::npos || node.text.ends_with(".so");
    const Path file = is_path ? paths_.existing(node, key) : Path{node.text, search(node.text)};
    if (file.resolved.empty()) {
      if (outline_.names_are_complete) {
        throw not_found(assignment, kind);
      }
      return {};
    }
    const Plugin& plugin = describe_file(file, node.place);
    if (plugin.is_usable && plugin.kind != kind) {
      throw ManifestError{node.place,
                          fmt::format("{} is a {} plugin, but a {} plugin is needed here",
                                      in_quotes(node.text), name_of(plugin.kind), name_of(kind)),
                          "'packrun plugins' lists both kinds"};
    }
    return {plugin.is_usable ? &plugin : nullptr, file};
  } catch (const ManifestError& error) {
    diagnostics_.error(error, key);
    return {};
  }
}

std::string PluginCatalog::search(const std::string& name) const {
  for (const fs::path& folder : folders_) {
    for (const char* prefix : {"", "lib"}) {
      const fs::path file = folder / (prefix + name + ".so");
      if (std::error_code error; fs::exists(file, error)) {
        return fs::absolute(file);
      }
    }
  }
  return "";
}

ManifestError PluginCatalog::not_found(const Assignment& assignment, PluginKind kind) const {
  const Node& node = *assignment.value;
  if (kind == PluginKind::dataset && node.text == "images" && !assignment.is_shorthand()) {
    return {node.place, "this packrun was built without the dataset plugin 'images'",
            "install libjpeg-turbo and libpng with their headers (on Debian, libjpeg-dev and "
            "libpng-dev), and build it again"};
  }
  if (node.text.find(':') != std::string::npos) {
    return {node.place,
            fmt::format("there is no {} plugin named {}", name_of(kind), in_quotes(node.text)),
            fmt::format("for Python code, write {}: {{python: \"{}\"}}", name_of(kind), node.text)};
  }
  Names entries;
  if (kind == PluginKind::dataset && assignment.is_shorthand()) {
    for (const auto& [name, assignments] : outline_.datasets) {
      entries.push_back(name);
    }
  }
  Names names = entries;
  for (const fs::path& folder : folders_) {
    for (const fs::path file : names_in(folder)) {
      if (const std::string stem = file.stem(); file.extension() == ".so") {
        names.push_back(stem.starts_with("lib") ? stem.substr(3) : stem);
      }
    }
  }
  const std::string advice =
      entries.empty() ? "'packrun plugins' lists them; add the folder of your own to 'plugin_path'"
                      : "'datasets' has " + listed(entries, "and");
  return {node.place,
          fmt::format("there is no {}{} plugin named {}",
                      entries.empty() ? "" : "entry of 'datasets' and no ", name_of(kind),
                      in_quotes(node.text)),
          suggest(node.text, names, advice)};
}

/// A plugin is described before any job exists, and for all of them at once.
std::optional<double> PluginCatalog::longest_hang_timeout() const {
  constexpr const char* kKey = "hang_timeout";
  std::optional<double> longest;
  for (const Entry& entry : outline_.entries) {
    const Assignment* stated = find_assignment(outline_.stack(entry, 0), kKey);
    if (stated == nullptr) {
      continue;
    }
    try {
      if (const Value seconds = read_value(*stated->value, *find_job_key(kKey), paths_);
          seconds.is<double>()) {
        longest = std::max(longest.value_or(0), seconds.as<double>());
      }
    } catch (const ManifestError&) {
      continue;  // the resolver reports it
    }
  }
  return longest;
}

const Plugin& PluginCatalog::describe_file(const Path& file, Place place) {
  const auto [position, is_new] = by_file_.try_emplace(file.resolved);
  Plugin& plugin = position->second;
  if (!is_new) {
    return plugin;
  }
  const PluginDescription description = describe_(file.resolved, longest_hang_timeout());
  if (!description.error.empty()) {
    throw ManifestError{
        place, "the plugin " + in_quotes(file.written) + " cannot be used: " + description.error};
  }
  plugin = {.name = fs::path(file.resolved).stem(), .kind = description.kind, .is_usable = true};
  if (plugin.name.starts_with("lib") && plugin.name != file.written) {
    plugin.name.erase(0, 3);
  }
  for (const Parameter& parameter : description.parameters) {
    plugin.keys.push_back(key_of(parameter, plugin.kind));
  }
  return plugin;
}

}  // namespace packrun::manifest
