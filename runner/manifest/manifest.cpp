// The stages: text (source_text.h), a tree (yaml.h), layers of assignments (outline.h), the
// settings of each job (resolver.h), and the list of distinct jobs (job_list.h).
#include "runner/manifest/manifest.h"

#include <algorithm>
#include <memory>

#include "runner/manifest/entries/outline.h"
#include "runner/manifest/expansion/job_list.h"
#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/keys/python_values.h"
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

bool names_python(const Outline& outline) {
  const auto has_object = [](const Stack& stack) {
    return std::ranges::any_of(
        stack, [](const Assignment* each) { return !object_named_by(each->key()).empty(); });
  };
  return std::ranges::any_of(outline.entries, [&](const Entry& entry) {
    for (size_t point = 0; point < entry.sweep.size(); ++point) {
      if (has_object(outline.stack(entry, point))) {
        return true;
      }
    }
    return false;
  });
}

std::string setup_of(const Node& document) try {
  const Member* setup = document.find("setup");
  return setup != nullptr ? read_setup(setup->value) : "";
} catch (const ManifestError&) {
  return "";  // read_outline() reports it
}

}  // namespace

Setup load_setup(const std::filesystem::path& file) try {
  DiagnosticSink ignored(file.string());
  std::error_code is_missing;
  const FrozenManifest source =
      is_regular_file(file, is_missing) ? read_source(file, ignored) : FrozenManifest();
  if (source.text.find("setup") == std::string::npos) {
    return {};
  }
  return {setup_of(*parse_yaml(source.text, false, ignored)), source.file.parent_path()};
} catch (const ManifestError&) {
  return {};
}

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
    result.setup = setup_of(*document);
    paths.emplace(result.file, lookups, request.purpose, result.setup);
    read_outline(*document, request.overrides, *paths, diagnostics, outline);
    const auto mentions_python = [](const std::string& text) {
      return text.find("python") != std::string::npos;
    };
    if (request.on_python &&
        (mentions_python(result.text) || std::ranges::any_of(request.overrides, mentions_python)) &&
        names_python(outline)) {
      request.on_python(result.file.parent_path(), lookups.code);
    }
    resolver.emplace(PluginCatalog(request.plugin_folders, request.describe_plugin, outline, *paths,
                                   diagnostics),
                     outline, *paths, diagnostics);
    list =
        list_jobs(outline, *resolver, maker.emplace(outline, *resolver, diagnostics), diagnostics);
  } catch (const ManifestError& error) {
    diagnostics.error(error);
  }

  result.name = outline.name;
  result.output = outline.output.empty() ? default_output(outline.name) : outline.output;
  result.names_output = !outline.output.empty();
  result.policy = outline.policy;
  result.mps = outline.mps;
  result.max_failures = outline.max_failures;
  result.slurm = outline.slurm;
  result.awaited_file = paths ? paths->first_awaited() : "";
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
  } else if (key == "sweep.search.metric") {
    place = entry.sweep.search()->metric_place;
  } else if (key == "sweep.search.sampler") {
    place = entry.sweep.search()->sampler_place;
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

std::map<size_t, Job> Manifest::resolve_sample(size_t job, const Value::List& draw,
                                               size_t source_index, const Job* source) const {
  std::map<size_t, Job> made =
      expansion->maker->resolve_sample(selections, job, draw, {source_index, source});
  const Search& search = selections.searches[selections.deferred.at(job).search.value()];
  if (made.contains(job) && search.series) {
    made.at(job).settings.set("search.series", {*search.series});
  }
  return made;
}

std::string Manifest::error_of(size_t job) const {
  return expansion->maker->errors.at(job);
}

std::span<const Job> Manifest::drawn_forms(size_t job) const {
  const auto deferred = selections.deferred.find(job);
  return deferred == selections.deferred.end()
             ? std::span(&jobs[job], 1)
             : std::span(deferred->second.examples).first(deferred->second.first_winners_examples);
}

}  // namespace packrun
