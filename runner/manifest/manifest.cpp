// The stages: text (source_text.h), a tree (yaml.h), layers of assignments (outline.h), the
// settings of each job (resolver.h), and the list of distinct jobs (job_list.h).
#include "runner/manifest/manifest.h"

#include <algorithm>
#include <memory>

#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/job_list.h"
#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/manifest/yaml/source_text.h"

namespace packrun {

struct manifest::Expansion {
  DiagnosticSink diagnostics;
  Lookups lookups;
  Outline outline;
  std::optional<PathResolver> paths;
  std::optional<Resolver> resolver;
  std::optional<JobMaker> maker;
};

namespace {

using namespace manifest;

// A name is free text, but must give one folder inside runs/.
std::filesystem::path default_output(std::string name) {
  std::ranges::replace(name, '/', '_');
  if (name.find_first_not_of('.') == std::string::npos) {
    name.insert(name.begin(), '_');
  }
  return std::filesystem::current_path() / "runs" / name;
}

FrozenManifest read_source(const std::filesystem::path& file, DiagnosticSink& diagnostics) {
  if (file.extension() != kFrozenExtension) {
    return {.file = std::filesystem::absolute(file), .text = read_source_text(file)};
  }
  FrozenManifest frozen = thaw(file);
  diagnostics = DiagnosticSink(frozen.file.string() + " (as submitted)");
  return frozen;
}

}  // namespace

Manifest load_manifest(const ManifestRequest& request) {
  Manifest result;
  result.expansion = std::make_shared<Expansion>(Expansion{DiagnosticSink(request.file.string())});
  auto& [diagnostics, lookups, outline, paths, resolver, maker] = *result.expansion;
  outline.name = request.file.stem().string();
  JobList list;
  try {
    FrozenManifest source = read_source(request.file, diagnostics);
    result.file = std::move(source.file);
    result.text = std::move(source.text);
    lookups = std::move(source.lookups);
    outline.name = result.file.stem().string();
    const NodePtr document = parse_yaml(result.text, false, diagnostics);
    paths.emplace(result.file, lookups);
    read_outline(*document, request.overrides, *paths, diagnostics, outline);
    resolver.emplace(PluginCatalog(request.plugin_folders, request.describe_plugin, outline, *paths,
                                   diagnostics),
                     outline, *paths, diagnostics);
    list = list_jobs(outline, *resolver, maker.emplace(outline, *resolver), diagnostics);
  } catch (const ManifestError& error) {
    diagnostics.error(error);
  }

  result.name = outline.name;
  result.output = outline.output.empty() ? default_output(outline.name) : outline.output;
  result.names_output = !outline.output.empty();
  result.policy = outline.policy;
  result.max_failures = outline.max_failures;
  result.slurm = outline.slurm;
  result.lookups = lookups;
  result.jobs = std::move(list.jobs);
  result.dependencies = std::move(list.dependencies);
  result.selections = std::move(list.selections);
  result.diagnostics = diagnostics.take();
  return result;
}

SourceLocation Manifest::locate(size_t job, std::string_view key) const {
  const Entry& entry = *expansion->maker->origins.at(job).entry;
  std::optional<Place> place;
  if (key == "from.best" && entry.best) {
    place = entry.best->place;
  } else if (key == "from" && !entry.from.empty()) {
    place = entry.from.front().place;
  } else {
    place = manifest::locate(expansion->maker->stack_of(job), key);
  }
  return expansion->diagnostics.location(place.value_or(entry.place));
}

std::string Manifest::group_of(const Selection& selection, const Job& candidate) const {
  return expansion->maker->group_of(selection, candidate);
}

std::map<size_t, Job> Manifest::resolve(size_t selection, size_t index, const Job& winner) const {
  return expansion->maker->resolve(selections, selection, index, winner);
}

}  // namespace packrun
