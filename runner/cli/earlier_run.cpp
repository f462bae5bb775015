#include "runner/cli/earlier_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "runner/manifest/yaml/diagnostic_sink.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/record/identifier.h"
#include "runner/record/run_reader.h"
#include "runner/search/placeholders.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/units.h"

namespace packrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNamedChanges = 20;

/// The manifests that have been run or submitted there.
std::set<fs::path> manifests_of(const RunDirectory& directory, const record::Record& record) {
  std::set<fs::path> files;
  for (const record::Launched& launch : record.launches()) {
    if (const auto path = launch.provenance.find("manifest_path");
        path != launch.provenance.end()) {
      files.insert(path->second);
    }
  }
  std::error_code none;
  for (const fs::path& file : fs::directory_iterator(directory.root / "slurm", none)) {
    if (file.extension() == kFrozenExtension) {
      try {
        files.insert(thaw(file).file);
      } catch (const manifest::ManifestError&) {
        continue;  // it can run no more
      }
    }
  }
  return files;
}

/// Also if one is a copy of the other: their journals then start with the same launch.
bool is_same_run(const RunDirectory& one, const RunDirectory& other) {
  const auto first_launch = [](const RunDirectory& directory) {
    std::ifstream journal(directory.journal());
    std::string line;
    return std::getline(journal, line) && std::getline(journal, line) ? line : "";
  };
  std::error_code ignored;
  const std::string launch = first_launch(one);
  return fs::equivalent(one.root, other.root, ignored) ||
         (!launch.empty() && launch == first_launch(other));
}

/// Where a manifest is now, if the folder that holds `runs` has been moved or copied as a whole.
/// Empty if only the original of a copy still has it.
fs::path follow_move(const fs::path& manifest, const RunDirectory& directory) {
  const fs::path project = directory.root.parent_path().parent_path();
  const fs::path run = directory.root.lexically_relative(project);
  std::error_code ignored;
  fs::path old_project;
  bool is_copy = false;
  for (const fs::path& part : manifest.parent_path()) {
    old_project /= part;
    const bool has_run = is_same_run({old_project / run}, directory);
    fs::path here = project / manifest.lexically_relative(old_project);
    if (fs::exists(here, ignored) && (has_run || !fs::exists(manifest, ignored))) {
      return here;
    }
    is_copy = is_copy || has_run;
  }
  return is_copy ? fs::path() : manifest;
}

void refuse_foreign_directory(const Manifest& manifest, const RunDirectory& directory,
                              const record::Record& record) {
  fs::path other;
  for (const fs::path& earlier : manifests_of(directory, record)) {
    const fs::path now = follow_move(earlier.lexically_normal(), directory);
    std::error_code ignored;
    if (fs::equivalent(earlier, manifest.file, ignored) ||
        fs::equivalent(now, manifest.file, ignored)) {
      return;
    }
    other = fs::exists(now, ignored) ? now : other;
  }
  if (!other.empty()) {
    throw SetupError(printable(fmt::format(
        "{} holds the run of another manifest, {}. Choose a directory with --output, or give this "
        "manifest a `name` of its own",
        short_path(directory.root), short_path(other))));
  }
}

std::vector<std::string> describe_changes(const CheckedManifest& checked,
                                          const RunDirectory& directory,
                                          const record::Record& record) {
  record::Identifier identifier(record, *checked.scanner, directory);
  std::map<std::pair<std::string, std::string>, size_t> counts;
  const auto count_changes = [&](const Job& job, const char* fate) {
    for (const std::string& change : identifier.of(job.id).changes) {
      ++counts[{change, fate}];
    }
  };
  const Manifest& manifest = checked.manifest;
  const std::map<size_t, Job> made = jobs_as_last_resolved(checked, record);
  for (size_t index = 0; index < manifest.jobs.size(); ++index) {
    const auto deferred = manifest.selections.deferred.find(index);
    if (deferred == manifest.selections.deferred.end()) {
      const Job& job = manifest.jobs[index];
      identifier.identify(job);
      count_changes(job, identifier.of(job.id).has_earlier_result
                             ? "will get an earlier result back"
                             : "will run again");
    } else if (const auto job = made.find(index); job != made.end()) {
      identifier.identify(job->second);
      const record::JobRecord* last = record.resolved_as(deferred->second.placeholder.id);
      if (last != nullptr && last->job.id == job->second.id) {
        count_changes(job->second, deferred->second.search ? "of a search will be drawn anew"
                                                           : "made from a winner may run again");
      }
    }
  }
  checked.scanner->files().save_cache();
  std::vector<std::string> sentences;
  for (const auto& [change, count] : counts) {
    if (sentences.size() == kMostNamedChanges) {
      sentences.push_back(
          fmt::format("and {} more such changes", counts.size() - sentences.size()));
      break;
    }
    sentences.push_back(fmt::format("{}, so {} {}; `results --all` shows what that supersedes",
                                    change.first, counted(count, "finished job"), change.second));
  }
  return sentences;
}

}  // namespace

RunDirectory directory_for(const Manifest& manifest, const Output& output) {
  return {output ? fs::absolute(*output) : manifest.output};
}

std::vector<std::string> review_earlier_run(const CheckedManifest& checked, const Output& output,
                                            const record::Record* held) {
  const RunDirectory directory = directory_for(checked.manifest, output);
  const record::Record read = held == nullptr && fs::exists(directory.journal())
                                  ? record::read_record(directory, record::Detail::jobs)
                                  : record::Record();
  const record::Record& record = held != nullptr ? *held : read;
  if (!output && !checked.manifest.names_output) {
    refuse_foreign_directory(checked.manifest, directory, record);
  }
  if (record.launches().empty() || !checked.why_untried.empty()) {
    return {};
  }
  std::vector<std::string> changes = describe_changes(checked, directory, record);
  for (const std::string& change : changes) {
    std::cerr << "note: " + printable(change) + '\n';
  }
  return changes;
}

std::vector<std::string> mention_earlier_run(const CheckedManifest& checked, const Output& output) {
  try {
    return review_earlier_run(checked, output);
  } catch (const SetupError& error) {
    std::cerr << fmt::format("note: `run` will be refused: {}\n", error.what());
    return {};
  }
}

}  // namespace packrun::cli
