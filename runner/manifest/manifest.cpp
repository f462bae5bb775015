// The stages: text (source_text.h), a tree (yaml.h), layers of assignments (outline.h), the
// settings of each job (resolver.h), and the list of distinct jobs (job_list.h).
#include "runner/manifest/manifest.h"

#include <algorithm>
#include <memory>

#include "runner/manifest/entries/outline.h"
#include "runner/manifest/entries/top_level.h"
#include "runner/manifest/expansion/job_list.h"
#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/manifest/yaml/source_text.h"

namespace packrun {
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

FrozenManifest read_source(const std::filesystem::path& file, DiagnosticSink& reporter) {
  if (file.extension() != kFrozenExtension) {
    return {.file = std::filesystem::absolute(file), .text = read_source_text(file)};
  }
  FrozenManifest frozen = thaw(file);
  reporter = DiagnosticSink(frozen.file.string() + " (as submitted)");
  return frozen;
}

}  // namespace

Manifest load_manifest(const ManifestRequest& request) {
  Manifest result;
  DiagnosticSink reporter(request.file.string());
  const auto outline = std::make_shared<Outline>();
  outline->name = request.file.stem().string();
  JobList list;
  try {
    FrozenManifest source = read_source(request.file, reporter);
    result.file = std::move(source.file);
    result.text = std::move(source.text);
    result.lookups = std::move(source.lookups);
    outline->name = result.file.stem().string();
    const NodePtr document = parse_yaml(result.text, false, reporter);
    const PathResolver paths(result.file, result.lookups);
    read_outline(*document, request.overrides, paths, reporter, *outline);
    Resolver resolver({request.plugin_folders, request.describe_plugin, *outline, paths, reporter},
                      *outline, paths, reporter);
    list = list_jobs(*outline, resolver, reporter);
  } catch (const ManifestError& mistake) {
    reporter.error(mistake);
  }

  result.name = outline->name;
  result.output = outline->output.empty() ? default_output(outline->name) : outline->output;
  result.names_output = !outline->output.empty();
  result.policy = outline->policy;
  result.max_failures = outline->max_failures;
  result.slurm = outline->slurm;
  result.jobs = std::move(list.jobs);
  result.dependencies = std::move(list.dependencies);
  result.contests = std::move(list.contests);
  result.diagnostics = reporter.take();
  result.locate = [outline, origins = std::move(list.origins),
                   places = DiagnosticSink(reporter.location({}).file)](size_t job,
                                                                        std::string_view key) {
    const auto& [entry, point] = origins.at(job);
    if (key == "from.best" && entry->best) {
      return places.location(entry->best->place);
    }
    if (key == "from" && !entry->from.empty()) {
      return places.location(entry->from.front().place);
    }
    return places.location(locate(outline->stack(*entry, point), key).value_or(entry->place));
  };
  return result;
}

}  // namespace packrun
