#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <array>
#include "runner/job/job_keys.h"
#include "runner/manifest/entries/outline.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

/// A plugin's parameter as a key of its jobs.
JobKey key_of(const Parameter& parameter, PluginKind kind);

/// Called once for each plugin file, with the longest `hang_timeout` that the manifest states.
using DescribePlugin =
    std::function<PluginDescription(const std::filesystem::path&, std::optional<double>)>;

/// Finds the plugins that a manifest names, and has each file described once.
class PluginCatalog {
 public:
  /// `folders` are searched for NAME.so after the manifest's plugin_path.
  PluginCatalog(const std::vector<std::filesystem::path>& folders, DescribePlugin describe,
                const Outline& outline, const PathResolver& paths, DiagnosticSink& diagnostics);

  struct Found {
    const Plugin* plugin = nullptr;  ///< null if there is an error, which has been reported
    Path file;
  };

  /// The plugin that `assignment` names, by its name or its path.
  Found find(const Assignment& assignment, PluginKind kind);

  /// The plugin in a file that find() has given.
  const Plugin& at(const Path& file, PluginKind kind) const {
    return file.resolved == kPythonPlugin ? python_[static_cast<size_t>(kind)]
                                          : by_file_.at(file.resolved);
  }

 private:
  std::string search(const std::string& name) const;
  ManifestError not_found(const Assignment& assignment, PluginKind kind) const;
  std::optional<double> longest_hang_timeout() const;
  const Plugin& describe_file(const Path& file, Place place);

  DescribePlugin describe_;
  const Outline& outline_;
  const PathResolver& paths_;
  DiagnosticSink& diagnostics_;
  std::vector<std::filesystem::path> folders_;
  std::map<std::string, Plugin> by_file_;
  /// By PluginKind. It has no file, and declares no parameters.
  std::array<Plugin, 2> python_{{{kPythonPlugin, PluginKind::model, {}, true, true},
                                 {kPythonPlugin, PluginKind::dataset, {}, true, true}}};
};

}  // namespace packrun::manifest
