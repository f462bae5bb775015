// Reading a manifest into jobs.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/dependency.h"
#include "runner/job/job.h"
#include "runner/job/plugin_description.h"
#include "runner/manifest/expansion/selections.h"
#include "runner/manifest/keys/sbatch_options.h"
#include "runner/manifest/yaml/diagnostic.h"
#include "runner/manifest/yaml/frozen.h"

namespace packrun {

namespace manifest {
struct Expansion;
}  // namespace manifest

struct Manifest {
  std::string name;
  std::string text;              ///< the file as it was read, in UTF-8
  std::filesystem::path output;  ///< absolute
  bool names_output = false;
  std::string policy;  ///< "pack", "exclusive" or "fixed:N"
  std::optional<int64_t> max_failures;
  bool mps = false;
  SbatchOptions slurm;
  std::string setup;           ///< a script for bash; empty if there is none
  std::string awaited_file;    ///< as written, one that only the run will have; empty if all exist
  std::filesystem::path file;  ///< absolute; for a frozen manifest, its original
  Lookups lookups;
  /// In manifest order, but behind those that they depend on, and with distinct ids. Jobs whose
  /// own settings have errors are left out. One made by `from` has its parent's id as `parent`.
  std::vector<Job> jobs;
  std::vector<Dependency> dependencies;
  Selections selections;
  std::vector<Diagnostic> diagnostics;
  std::shared_ptr<manifest::Expansion> expansion;  ///< what the functions below work from

  /// Where jobs[job] got a dotted key; for a key that was not written, the nearest place above it.
  SourceLocation locate(size_t job, std::string_view key) const;

  /// Equal for the candidates that differ only in the keys of `mean_over`. Without that key each
  /// is a group of its own.
  std::string group_of(const Selection& selection, const Job& candidate) const;

  /// The jobs of selections.all[selection] and their descendants, by index, if `winner` stands at
  /// `index` and wins. Left out are those that wait for a sample, that `sweep.exclude` drops for
  /// that winner, or that have an error.
  std::map<size_t, Job> resolve(size_t selection, size_t index, const Job& winner) const;

  /// Likewise for one job of a search, with those values. `source` is its parent or its winner, at
  /// `source_index`, or null.
  std::map<size_t, Job> resolve_sample(size_t job, const Value::List& draw, size_t source_index,
                                       const Job* source) const;

  /// Why one of those two has left the job out; empty if it was excluded.
  std::string error_of(size_t job) const;

  /// The job, or what it may be for the values that a search draws.
  std::span<const Job> drawn_forms(size_t job) const;
};

struct ManifestRequest {
  std::filesystem::path file;          ///< YAML, or a frozen manifest
  std::vector<std::string> overrides;  ///< each is KEY=VALUE
  /// Searched for NAME.so after the manifest's plugin_path.
  std::vector<std::filesystem::path> plugin_folders;
  /// Called once for each plugin file that the manifest uses, with the longest `hang_timeout` that
  /// the manifest states.
  std::function<PluginDescription(const std::filesystem::path&, std::optional<double>)>
      describe_plugin;
  /// Called if the manifest names any Python, before a plugin is described, with its folder and
  /// Lookups::code.
  std::function<void(const std::filesystem::path&, const std::string&)> on_python;
  Purpose purpose = Purpose::run;
};

struct Setup {
  std::string script;
  std::filesystem::path folder;  ///< the manifest's
};

/// Only that of a manifest, which must run before the rest can be read. Its script is empty if the
/// file has none, has errors that load_manifest() will report, or can be read only once.
Setup load_setup(const std::filesystem::path& file);

/// Never throws for bad input: it reports all that it finds in `diagnostics`.
Manifest load_manifest(const ManifestRequest& request);

}  // namespace packrun
