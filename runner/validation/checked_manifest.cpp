#include "runner/validation/checked_manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <sstream>
#include <unordered_map>

#include "formats/weights/name_patterns.h"
#include "runner/job/job_keys.h"
#include "runner/job/setting_views.h"
#include "runner/job/sharing_keys.h"
#include "runner/validation/checkpoint_kinds.h"
#include "runner/validation/comparable_jobs.h"
#include "runner/validation/kind_key.h"

namespace packrun {
namespace {

/// Numbers distinct texts from 0.
class Numbering {
 public:
  size_t operator()(const std::string& text) {
    return numbers_.try_emplace(text, numbers_.size()).first->second;
  }

 private:
  std::unordered_map<std::string, size_t> numbers_;
};

Work work_of(const Inspection& inspection) {
  const auto steps = static_cast<double>(inspection.training_steps);
  const auto batches = static_cast<double>(inspection.scoring_batches);
  return steps > 0 ? Work{steps, batches} : Work{batches};
}

bool decides_start(std::string_view key) {
  return key.starts_with("model.") || key.starts_with("weights") || key == "parent";
}

/// All but what tells the repeats of one experiment apart.
bool decides_experiment(std::string_view key) {
  const JobKey* known = find_job_key(key);
  return key != "seed" && key != "dataset.split_seed" && key != "dataset.fold" && key != "after" &&
         (known == nullptr || known->in_id);
}

std::string spell_settings(const Settings& settings, bool (*is_wanted)(std::string_view)) {
  std::string text;
  for (const auto& [key, value] : settings.flatten()) {
    if (is_wanted(key)) {
      text += fmt::format("{}={};", key,
                          value.is<Path>() ? value.as<Path>().resolved : canonical_json(value));
    }
  }
  return text;
}

class JobChecker {
 public:
  JobChecker(CheckedManifest& checked, ValidationClient& examiner)
      : checked_(checked), manifest_(checked.manifest), examiner_(examiner) {}

  void check_all() {
    const Selections& contests = manifest_.contests;
    for (size_t index = 0; index < manifest_.jobs.size(); ++index) {
      const auto open = contests.open_jobs.find(index);
      if (open == contests.open_jobs.end()) {
        checked_.needs.push_back(check(index, manifest_.jobs[index], checked_.inspections));
        continue;
      }
      const size_t first = open->second.first_variant;
      for (size_t variant = first; variant < first + open->second.variants.size(); ++variant) {
        checked_.variant_needs.push_back(
            check(index, contests.variants[variant], checked_.variant_inspections));
      }
      checked_.needs.push_back(checked_.variant_needs[first]);
      checked_.inspections.push_back(checked_.variant_inspections[first]);
    }
    std::set<size_t> seen;
    for (const auto& [index, open] : contests.open_jobs) {
      if (open.contest && seen.insert(*open.contest).second) {
        check_ranked_metric(index, contests.all[*open.contest]);
      }
    }
  }

 private:
  using Inspections = std::vector<std::shared_ptr<const Inspection>>;

  /// `job` is the one at `index`, or a variant of it. Its inspection is added to `inspections`.
  JobNeeds check(size_t index, const Job& job, Inspections& inspections) {
    const Settings& settings = job.settings;
    Examined& examined = examine(settings);
    inspections.push_back(examined.inspection);
    checked_.scanner->learn(job.id, examined.inspection->findings);
    if (const Value* parent = settings.find("parent")) {
      check_inheritance(index, settings, *savers_.at(parent->as<std::string>())->inspection,
                        *examined.inspection);
    }
    if (saves_weights(settings)) {
      savers_[job.id] = &examined;
    }
    // Once for each entry, since two entries can have the same fault.
    if (examined.entries.insert(job.name).second) {
      for (const SettingIssue& finding : examined.inspection->findings) {
        if (finding.kind == SettingIssue::Kind::remark) {
          report(index, finding);
        }
      }
    }
    if (EarlyStop(settings).method == EarlyStop::Method::asha) {
      check_first_rung(index, job, *examined.inspection);
    }
    if (!examined.inspection->weights_follow_seed) {
      check_seed(index, job);
    }
    const DeviceRequest device(settings);
    return {.kind = examined.kind,
            .dataset = examined.dataset,
            .dataset_bytes = examined.inspection->dataset_bytes,
            .on_gpu = device.type != DeviceRequest::Type::cpu,
            .may_use_cpu = device.type == DeviceRequest::Type::any,
            .may_share = device.may_share,
            .threads = device.threads,
            .work = work_of(*examined.inspection)};
  }

  /// For a job whose first weights do not follow its seed. Its rivals are the jobs of its entry
  /// that have the same start, and those of any entry that repeat it with another seed.
  void check_seed(size_t index, const Job& job) {
    const Settings& settings = job.settings;
    if (settings.get<std::string>("task") != "train" || settings.get_or("same_start", false)) {
      return;
    }
    const auto seed = settings.get<int64_t>("seed");
    const auto has_other_seed = [&](const std::string& start) {
      return seed_by_start_.try_emplace(start, seed).first->second != seed;
    };
    const bool in_entry = has_other_seed(job.name + '\n' + spell_settings(settings, decides_start));
    if (!(has_other_seed(spell_settings(settings, decides_experiment)) || in_entry) ||
        !entries_with_one_start_.insert(job.name).second) {
      return;
    }
    const bool skips = !settings.texts("weights_skip").empty();
    report(index,
           {true, "seed",
            fmt::format("every seed of `{}` starts from the same weights{}, so their spread would "
                        "be too small",
                        job.name, skips ? ", also in what `weights_skip` leaves out" : ""),
            fmt::format("save a model for each seed, and zip `seed` with {}; or state `same_start: "
                        "true` to vary only shuffling, augmentation and dropout",
                        skips ? "the model's file" : "`weights`")});
  }

  /// The parent's weights do not exist yet, but their shapes are known.
  void check_inheritance(size_t child, const Settings& settings, const Inspection& given,
                         const Inspection& wanted) {
    if (given.tensor_shapes.empty() || !compared_.emplace(&given, &wanted).second) {
      return;
    }
    const formats::NamePatterns skipped = settings.texts("weights_skip");
    for (const auto& [name, shape] : wanted.tensor_shapes) {
      const auto found = given.tensor_shapes.find(name);
      if ((found == given.tensor_shapes.end() || found->second != shape) &&
          !formats::matches_any(skipped, name)) {
        report_misfit(
            child, found == given.tensor_shapes.end()
                       ? fmt::format("they lack `{}`", name)
                       : fmt::format("`{}` is {} there and {} here", name, found->second, shape));
        return;
      }
    }
    const auto is_extra = [&](const auto& tensor) {
      return !wanted.tensor_shapes.contains(tensor.first) &&
             !formats::matches_any(skipped, tensor.first);
    };
    if (!wanted.tensor_shapes.empty() && std::ranges::any_of(given.tensor_shapes, is_extra)) {
      report_misfit(child, "they hold more tensors");
    }
  }

  /// Only a worker knows what a model measures, so it is asked again, with `ranked_by`.
  void check_ranked_metric(size_t child, const Selection& contest) {
    std::set<const Inspection*> asked;
    for (const size_t candidate : contest.candidates) {
      const Inspection& known = *checked_.inspections[candidate];
      if (!asked.insert(&known).second ||
          std::ranges::any_of(known.findings, &SettingIssue::is_error)) {
        continue;
      }
      const Settings& settings = manifest_.jobs[candidate].settings;
      const Inspect question{settings, settings.has("parent") ? known.statistics : "",
                             contest.objective.metric};
      for (SettingIssue& finding : examiner_.inspect(question).findings) {
        if (finding.key == "from.best") {
          finding.message =
              fmt::format("a job of `{}` {}", manifest_.jobs[candidate].name, finding.message);
          report(child, finding);
          return;
        }
      }
    }
  }

  struct Examined {
    std::shared_ptr<const Inspection> inspection;
    size_t kind = 0;
    size_t dataset = 0;
    std::set<std::string> entries;  ///< those that its findings have been reported for
  };

  Examined& examine(const Settings& settings) {
    const Value* parent_id = settings.find("parent");
    const Examined* parent =
        parent_id != nullptr ? savers_.at(parent_id->as<std::string>()) : nullptr;
    const auto [entry, is_new] = examined_.try_emplace(
        inspection_key(settings) + (parent != nullptr ? std::to_string(parent->dataset) : ""));
    Examined& examined = entry->second;
    if (is_new) {
      checked_.scanner->watch(settings);
      const Inspect asked{settings, parent != nullptr ? parent->inspection->statistics : ""};
      examined.inspection = std::make_shared<const Inspection>(examiner_.inspect(asked));
      std::string kind = kind_key(settings, *examined.inspection, *checked_.scanner);
      examined.kind = kinds_(kind);
      if (examined.kind == checked_.kind_keys.size()) {
        checked_.kind_keys.push_back(std::move(kind));
      }
      examined.dataset = datasets_(dataset_key(settings) + examined.inspection->statistics);
    }
    return examined;
  }

  void check_first_rung(size_t index, const Job& job, const Inspection& inspection) {
    const auto epochs = job.settings.get<double>("early_stop.min_epochs");
    if (inspection.training_steps > 0 && epochs * static_cast<double>(inspection.steps_per_epoch) >=
                                             static_cast<double>(inspection.training_steps)) {
      report(index,
             {false, "early_stop.min_epochs",
              fmt::format("ASHA cannot stop jobs of `{}` that end by epoch {}, where it first "
                          "compares them",
                          job.name, epochs),
              "raise `epochs`, or lower `early_stop.min_epochs` and `validate_every`"});
    }
  }

  void report_misfit(size_t child, const std::string& how) {
    report(child,
           {true, "from",
            fmt::format("the weights of `{}` will not fit this job's model: {}",
                        manifest_.jobs[child].settings.get<std::string>("from"), how),
            "a model takes its sizes from its data, so both data sets need the same shape "
            "and classes; `dataset.classes` states them, and `weights_skip` leaves a layer out"});
  }

  void report(size_t job, const SettingIssue& finding) {
    manifest_.diagnostics.push_back({finding.is_error ? Severity::error : Severity::warning,
                                     manifest_.locate(job, finding.key), finding.message,
                                     finding.suggestion});
  }

  CheckedManifest& checked_;
  Manifest& manifest_;
  ValidationClient& examiner_;
  std::unordered_map<std::string, Examined> examined_;
  std::unordered_map<std::string, const Examined*> savers_;  ///< of weights, by id
  Numbering kinds_;
  Numbering datasets_;
  std::unordered_map<std::string, int64_t> seed_by_start_;
  std::set<std::string> entries_with_one_start_;
  std::set<std::pair<const Inspection*, const Inspection*>> compared_;
};

/// Reports the first fault of each entry, among the jobs whose weights could be read.
void check_checkpoint_kinds(CheckedManifest& checked) {
  Manifest& manifest = checked.manifest;
  CheckpointKinds kinds;
  std::set<std::string> refused_entries;
  for (size_t index = 0; index < manifest.jobs.size(); ++index) {
    const Job& job = manifest.jobs[index];
    if (std::ranges::any_of(checked.inspections[index]->findings, &SettingIssue::is_error)) {
      continue;
    }
    const std::optional<SettingIssue> fault = kinds.add(job.settings);
    if (fault && refused_entries.insert(job.name).second) {
      manifest.diagnostics.push_back(
          {Severity::error, manifest.locate(index, fault->key), fault->message, fault->suggestion});
    }
  }
}

}  // namespace

std::vector<std::filesystem::path> plugin_folders() {
  std::vector<std::filesystem::path> folders;
  const char* variable = std::getenv("PACKRUN_PLUGIN_PATH");
  std::istringstream list(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) {
      folders.push_back(std::filesystem::absolute(folder));
    }
  }
  folders.push_back(installation_prefix() / "lib" / "packrun");
  return folders;
}

CheckedManifest check_manifest(const std::filesystem::path& file,
                               const std::vector<std::string>& overrides,
                               ValidationClient& examiner) {
  CheckedManifest checked{
      load_manifest({file, overrides, plugin_folders(),
                     [&](const std::filesystem::path& plugin, std::optional<double> hang_timeout) {
                       return examiner.describe_plugin(plugin, hang_timeout);
                     }})};
  checked.scanner = std::make_shared<record::InputScanner>();
  JobChecker(checked, examiner).check_all();
  check_checkpoint_kinds(checked);
  check_rivals(checked);
  checked.scanner->files().save_cache();
  sort_and_deduplicate(checked.manifest.diagnostics);
  return checked;
}

std::string where_stated(const Manifest& manifest, size_t job) {
  const SourceLocation place = manifest.locate(job, "model");
  return place.line > 0 ? fmt::format("{}:{}", place.file, place.line) : place.file;
}

void stand_in_for_parents(CheckedManifest& checked) {
  for (size_t job = 0; job < checked.manifest.jobs.size(); ++job) {
    if (Job& child = checked.manifest.jobs[job]; child.settings.has("parent")) {
      child.parent_statistics = checked.inspections[job]->statistics;
    }
  }
}

}  // namespace packrun
