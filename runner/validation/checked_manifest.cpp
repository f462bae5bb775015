#include "runner/validation/checked_manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <span>
#include <sstream>
#include <unordered_map>

#include "formats/bytes.h"
#include "formats/weights/hyper_parameters.h"
#include "formats/weights/name_patterns.h"
#include "runner/job/job_keys.h"
#include "runner/job/setting_views.h"
#include "runner/support/environment.h"
#include "runner/validation/comparable_jobs.h"

namespace packrun {
namespace {

bool is_of_model(std::string_view key) {
  return key.starts_with("model.");
}

bool decides_start(std::string_view key) {
  return is_of_model(key) || key.starts_with("weights") || key == "parent";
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
  JobChecker(CheckedManifest& checked, ValidationClient& client)
      : checked_(checked), manifest_(checked.manifest), client_(client) {}

  void check_all() {
    const Selections& selections = manifest_.selections;
    for (size_t index = 0; index < manifest_.jobs.size(); ++index) {
      const CheckedJob job = check(index, manifest_.jobs[index]);
      checked_.needs.push_back(job.needs);
      checked_.inspections.push_back(job.inspection);
      if (const auto deferred = selections.deferred.find(index);
          deferred != selections.deferred.end()) {
        for (const Job& example : std::span(deferred->second.examples).subspan(1)) {
          check(index, example);
        }
      }
    }
    for (const Selection& selection : selections.all) {
      if (!selection.jobs.empty()) {
        check_ranked_metric(selection.jobs.front(), selection);
      }
    }
  }

 private:
  /// `job` is the one at `index`, or an example of it.
  CheckedJob check(size_t index, const Job& job) {
    const Settings& settings = job.settings;
    InspectionIndex& known = *checked_.index;
    std::optional<CheckedJob> checked = known.check(job);
    if (!checked) {
      known.add(job, client_.inspect(known.question_for(job)));
      checked = known.check(job);
    }
    const Inspection& inspection = *checked.value().inspection;
    if (const Inspection* parent = known.of_parent(job)) {
      check_inheritance(index, settings, *parent, inspection);
    }
    // Once for each entry, since two entries can have the same fault.
    if (reported_.emplace(&inspection, job.name).second) {
      for (const SettingIssue& issue : inspection.issues) {
        if (issue.kind == SettingIssue::Kind::remark) {
          report(index, issue);
        }
      }
    }
    if (EarlyStop(settings).method == EarlyStop::Method::asha) {
      check_first_rung(index, job, inspection);
    }
    if (!inspection.weights_follow_seed) {
      check_seed(index, job);
    }
    return *checked;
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
  void check_ranked_metric(size_t child, const Selection& selection) {
    std::set<const Inspection*> asked;
    for (const size_t candidate : selection.candidates) {
      const Inspection& known = *checked_.inspections[candidate];
      if (!asked.insert(&known).second ||
          std::ranges::any_of(known.issues, &SettingIssue::is_error)) {
        continue;
      }
      const Settings& settings = manifest_.jobs[candidate].settings;
      const Inspect question{settings, settings.has("parent") ? known.statistics : "",
                             selection.goal.metric};
      for (SettingIssue& issue : client_.inspect(question).issues) {
        if (issue.key == "from.best") {
          issue.message =
              fmt::format("a job of `{}` {}", manifest_.jobs[candidate].name, issue.message);
          report(child, issue);
          return;
        }
      }
    }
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

  void report(size_t job, const SettingIssue& issue) {
    manifest_.diagnostics.push_back({issue.is_error ? Severity::error : Severity::warning,
                                     manifest_.locate(job, issue.key), issue.message,
                                     issue.suggestion});
  }

  CheckedManifest& checked_;
  Manifest& manifest_;
  ValidationClient& client_;
  std::set<std::pair<const Inspection*, std::string>> reported_;  ///< and the entry
  std::unordered_map<std::string, int64_t> seed_by_start_;
  std::set<std::string> entries_with_one_start_;
  std::set<std::pair<const Inspection*, const Inspection*>> compared_;
};

using formats::HyperParameters;

std::string recorded_text(const HyperParameters& recorded, const std::string& name) {
  const auto found = recorded.find(name);
  return found == recorded.end() ? "absent" : formats::quoted_text(found->second);
}

std::optional<std::string> first_difference(const HyperParameters& first,
                                            const HyperParameters& second,
                                            const formats::NamePatterns& harmless) {
  HyperParameters different;
  std::ranges::set_symmetric_difference(first, second, std::inserter(different, different.end()));
  for (const auto& [name, text] : different) {
    if (!formats::matches_any(harmless, name)) {
      return name;
    }
  }
  return std::nullopt;
}

/// The model's own parameter, if the checkpoint has one of that name with another value. These
/// are the parameters of built-in models that change no tensor's shape.
std::optional<std::string> contradicted_parameter(const Settings& job,
                                                  const HyperParameters& recorded,
                                                  const formats::NamePatterns& harmless) {
  for (std::string name : {"activation", "heads", "causal"}) {
    const Value* stated = job.find("model." + name);
    const auto found = recorded.find(name);
    if (stated == nullptr || found == recorded.end() || formats::matches_any(harmless, name)) {
      continue;
    }
    // A class may be named in full, as in "torch.nn.ReLU".
    std::string words = " " + found->second + " ";
    std::ranges::transform(words, words.begin(), [](unsigned char letter) {
      return letter == '.' || letter == ',' ? ' ' : std::tolower(letter);
    });
    if (words.find(" " + display_text(*stated) + " ") == std::string::npos) {
      return name;
    }
  }
  return std::nullopt;
}

/// Weights of the same shapes may be of different models, such as one with tanh and one with ReLU.
/// This compares the hyper-parameters of the checkpoints that jobs load into one model.
class CheckpointKinds {
 public:
  /// An error if the job's `weights` were not trained as its `model`, as far as they, or those of
  /// an earlier job with that model, tell.
  std::optional<SettingIssue> add(const Settings& job) try {
    const Value* weights = job.find("weights");
    if (weights == nullptr) {
      return std::nullopt;
    }
    const Path& file = weights->as<Path>();
    const auto [entry, is_new] = by_file_.try_emplace(file.resolved);
    std::optional<HyperParameters>& recorded = entry->second;
    if (is_new) {
      recorded = formats::read_hyper_parameters(file.resolved);
    }
    if (!recorded) {
      return std::nullopt;
    }
    const formats::NamePatterns harmless = job.texts("ignore_hyper_parameters");
    const auto refusal = [](const std::string& message, const std::string& remedy,
                            const std::string& name) {
      return SettingIssue{
          true, "weights", message,
          fmt::format("{}; or, if `{}` does not change what the model computes, list it "
                      "in `ignore_hyper_parameters`",
                      remedy, name)};
    };
    if (const auto name = contradicted_parameter(job, *recorded, harmless)) {
      return refusal(fmt::format("{} was trained with `{}` {}, and the job's model has another",
                                 file.written, *name, recorded_text(*recorded, *name)),
                     "set `model." + *name + "`", *name);
    }
    const auto& [first_file, first] =
        first_by_model_.try_emplace(spell_settings(job, is_of_model), file, &*recorded)
            .first->second;
    if (const auto name = first_difference(*first, *recorded, harmless)) {
      return refusal(
          fmt::format("one model is given checkpoints whose hyper-parameter `{}` differs: "
                      "it is {} in {} and {} in {}",
                      *name, recorded_text(*first, *name), first_file.written,
                      recorded_text(*recorded, *name), file.written),
          "give each kind its own `model`, as `sweep.zip` can", *name);
    }
    return std::nullopt;
  } catch (const formats::FormatError& error) {
    return SettingIssue{true, "weights", error.what()};
  }

 private:
  std::map<std::string, std::optional<HyperParameters>> by_file_;
  std::map<std::string, std::pair<Path, const HyperParameters*>> first_by_model_;
};

/// Reports the first fault of each entry, among the jobs whose weights could be read.
void check_checkpoint_kinds(CheckedManifest& checked) {
  Manifest& manifest = checked.manifest;
  CheckpointKinds kinds;
  std::set<std::string> refused_entries;
  for (size_t index = 0; index < manifest.jobs.size(); ++index) {
    const Job& job = manifest.jobs[index];
    if (std::ranges::any_of(checked.inspections[index]->issues, &SettingIssue::is_error)) {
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
  std::istringstream list(text_variable("PACKRUN_PLUGIN_PATH"));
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
                               ValidationClient& client) {
  CheckedManifest checked{
      load_manifest({file, overrides, plugin_folders(),
                     [&](const std::filesystem::path& plugin, std::optional<double> hang_timeout) {
                       return client.describe_plugin(plugin, hang_timeout);
                     }})};
  JobChecker(checked, client).check_all();
  check_checkpoint_kinds(checked);
  check_selections(checked);
  check_cohorts(checked);
  checked.scanner->files().save_cache();
  sort_and_deduplicate(checked.manifest.diagnostics);
  return checked;
}

std::string where_stated(const Manifest& manifest, size_t job) {
  const SourceLocation place = manifest.locate(job, "model");
  return place.line > 0 ? fmt::format("{}:{}", place.file, place.line) : place.file;
}

void supply_parent_statistics(CheckedManifest& checked) {
  for (size_t job = 0; job < checked.manifest.jobs.size(); ++job) {
    if (Job& child = checked.manifest.jobs[job]; child.settings.has("parent")) {
      child.parent_statistics = checked.inspections[job]->statistics;
    }
  }
}

}  // namespace packrun
