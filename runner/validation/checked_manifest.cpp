#include "runner/validation/checked_manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <span>
#include <sstream>

#include "formats/bytes.h"
#include "formats/weights/hyper_parameters.h"
#include "formats/weights/name_patterns.h"
#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/entries/search_spec.h"
#include "runner/node/code_copies.h"
#include "runner/node/host_gpus.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/validation/comparable_jobs.h"
#include "runner/validation/compiled_exports.h"
#include "runner/validation/installed_samplers.h"
#include "runner/validation/light_checks.h"
#include "runner/validation/shared_starts.h"

namespace packrun {
namespace {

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
        for (const Job& form : deferred->second.every_form) {
          check(index, form);
        }
      }
      if (has_one_model(index)) {
        checked_.index->count_work(manifest_.jobs[index]);
      }
    }
    for (const Selection& selection : selections.all) {
      if (!selection.jobs.empty()) {
        check_ranked_metric(selection.candidates, selection.goal.metric, selection.jobs.front(),
                            "from.best");
      }
    }
    for (const Search& search : selections.searches) {
      const std::vector<size_t>& jobs = search.samples.front();
      check_ranked_metric(jobs, parse_metric_goal(search.spec->metric).metric, jobs.front(),
                          "sweep.search.metric");
    }
  }

 private:
  /// Whether a search or a winner has no say in the job's model.
  bool has_one_model(size_t index) const {
    const auto deferred = manifest_.selections.deferred.find(index);
    return deferred == manifest_.selections.deferred.end() ||
           std::ranges::all_of(deferred->second.examples, [&](const Job& example) {
             return spell_model(example.settings) == spell_model(manifest_.jobs[index].settings);
           });
  }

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
      check_length(index, job, *parent, inspection);
    }
    // Once for each entry, since two entries can have the same fault.
    if (reported_.emplace(&inspection, job.name).second) {
      for (const SettingIssue& issue : inspection.issues) {
        if (issue.kind == SettingIssue::Kind::remark ||
            issue.kind == SettingIssue::Kind::trained_on_test) {
          report(index, issue);
        }
      }
    }
    if (EarlyStop(settings).method == EarlyStop::Method::asha) {
      check_first_rung(index, job, inspection);
    }
    if (const std::optional<SettingIssue> fault = starts_.add(job, inspection);
        fault && entries_with_one_start_.insert(job.name).second) {
      report(index, *fault);
    }
    return *checked;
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

  void check_length(size_t child, const Job& job, const Inspection& parent, const Inspection& own) {
    if (resumes_parent(job.settings) && own.training_steps > 0 &&
        own.training_steps <= parent.training_steps) {
      const char* key = job.settings.has("steps") ? "steps" : "epochs";
      report(child, {true, key,
                     fmt::format("`{}` would end no later than the job that it resumes", job.name),
                     fmt::format("give it `{}` in all, with those of its parent", key)});
    }
  }

  /// Only a worker knows what a model measures, so it is asked again, with `ranked_by`. The metric
  /// is named by `key` in the entry of the job at `index`.
  void check_ranked_metric(const std::vector<size_t>& candidates, const std::string& metric,
                           size_t index, const char* key) {
    std::set<const Inspection*> asked;
    for (const size_t candidate : candidates) {
      for (const Job& job : manifest_.drawn_forms(candidate)) {
        const Inspection& known = *checked_.index->check(job).value().inspection;
        if (checked_.needs[candidate].is_command || !asked.insert(&known).second ||
            std::ranges::any_of(known.issues, &SettingIssue::is_error)) {
          continue;
        }
        const Inspect question{job.settings, job.settings.has("parent") ? known.statistics : "",
                               metric};
        for (const SettingIssue& issue : client_.inspect(question).issues) {
          if (issue.key == "from.best") {
            report(index,
                   {issue.is_error, key, fmt::format("a job of `{}` {}", job.name, issue.message),
                    issue.suggestion});
            return;
          }
        }
      }
    }
  }

  void check_first_rung(size_t index, const Job& job, const Inspection& inspection) {
    const auto epochs = job.settings.get<double>("early_stop.min_epochs");
    const double steps = static_cast<double>(inspection.training_steps) /
                         static_cast<double>(job.settings.get_or<int64_t>("accumulate", 1));
    if (steps > 0 && epochs * static_cast<double>(inspection.steps_per_epoch) >= steps) {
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
  SharedStarts starts_;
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
    // A model in Python is built from the checkpoint's own hyper-parameters.
    if (weights == nullptr || is_python(job, "model")) {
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
        first_by_model_.try_emplace(spell_model(job), file, &*recorded).first->second;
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
    if (std::ranges::any_of(checked.inspections[index]->issues, &SettingIssue::is_error)) {
      continue;
    }
    for (const Job& job : manifest.drawn_forms(index)) {
      const std::optional<SettingIssue> fault = kinds.add(job.settings);
      if (fault && refused_entries.insert(job.name).second) {
        manifest.diagnostics.push_back({Severity::error, manifest.locate(index, fault->key),
                                        fault->message, fault->suggestion});
      }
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
                               const std::vector<std::string>& overrides, ValidationClient& client,
                               Purpose purpose) {
  CheckedManifest checked;
  const auto describe = [&](const std::filesystem::path& plugin, std::optional<double> seconds) {
    return client.describe_plugin(plugin, seconds);
  };
  const auto use_python = [&](const std::filesystem::path& folder, const std::string& frozen) {
    const UsersCode code{folder, temporary_code_folder(frozen)};
    checked.scanner->files().prefer_copies_in(code.copies);
    client.use_python(code);
  };
  checked.manifest =
      load_manifest({file, overrides, plugin_folders(), describe, use_python, purpose});
  checked.index->set_command_checks({checked.manifest.file, checked.manifest.lookups, purpose});
  checked.why_untried = why_not_to_try(checked.manifest, purpose);
  if (!checked.why_untried.empty()) {
    return checked;
  }
  if (purpose == Purpose::submission) {
    client.limit_inspections(kLightCheckTime);
  }
  try {
    JobChecker(checked, client).check_all();
  } catch (const InspectionTooLong& reason) {
    checked.why_untried = reason.what();
    sort_and_deduplicate(checked.manifest.diagnostics);
    return checked;
  }
  check_checkpoint_kinds(checked);
  check_selections(checked);
  check_cohorts(checked);
  check_samplers(checked.manifest);
  if (purpose != Purpose::submission) {
    find_python_for_exports(checked, client);
  }
  checked.scanner->files().save_cache();
  sort_and_deduplicate(checked.manifest.diagnostics);
  return checked;
}

std::optional<HostDescription> host_for_commands(const CheckedManifest& checked) {
  if (!std::ranges::all_of(checked.needs, &JobNeeds::is_command)) {
    return std::nullopt;
  }
  if (std::ranges::none_of(checked.needs, &JobNeeds::on_gpu)) {
    return HostDescription{.why_no_gpu = "no job asks for a GPU"};
  }
  return text_variable("PACKRUN_WORKER").empty() ? describe_host_without_worker() : std::nullopt;
}

void refuse_commands(const CheckedManifest& checked, const std::string& tool) {
  if (const auto found = std::ranges::find_if(checked.needs, &JobNeeds::is_command);
      found != checked.needs.end()) {
    throw SetupError(fmt::format(
        "`{}` cannot look into `{}`, which is a command. After a run, `packrun explain` says what "
        "was measured of it",
        tool, checked.manifest.jobs[static_cast<size_t>(found - checked.needs.begin())].name));
  }
}

std::string where_stated(const Manifest& manifest, size_t job) {
  const SourceLocation place = manifest.locate(job, "model");
  return place.line > 0 ? fmt::format("{}:{}", place.file, place.line) : place.file;
}

void prepare_for_timing(CheckedManifest& checked) {
  for (size_t index = 0; index < checked.manifest.jobs.size(); ++index) {
    Job& job = checked.manifest.jobs[index];
    checked.index->add_findings(job);
    if (job.settings.has("parent")) {
      job.parent_statistics = checked.inspections[index]->statistics;
    }
  }
}

}  // namespace packrun
