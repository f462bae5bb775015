#include "runner/validation/inspection_index.h"

#include <algorithm>

#include "runner/job/command_line.h"
#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/job/sharing_keys.h"
#include "runner/node/worker_process.h"

namespace packrun {
namespace {

constexpr std::string_view kCompiledKind = ";compiled";

/// The share of its compiling that the job repays. Scoring saves a third as much as training.
double repaid_by(const Inspection& inspection) {
  const double batches = inspection.training_steps > 0
                             ? static_cast<double>(inspection.training_steps)
                             : static_cast<double>(inspection.scoring_batches) / 3;
  return batches * inspection.repaid_per_step;
}

}  // namespace

std::string kind_key(const Settings& settings, const Inspection& inspection,
                     record::InputScanner& scanner) {
  std::string key = computation_key(settings) + inspection.data_shape + ";files=";
  if (!is_python(settings, "model")) {
    for (const auto& [name, path] : record::input_files(Settings(settings.flatten("model.")))) {
      key += scanner.files().present_hash(path);
    }
  }
  for (const SettingIssue& issue : inspection.issues) {
    if (issue.kind == SettingIssue::Kind::file_read && issue.message.ends_with(".py")) {
      key += scanner.files().present_hash(issue.message);
    }
  }
  const bool was_chosen = settings.get_or(kCompiledKey, false) && compiles_if_it_pays(settings);
  return was_chosen ? key.append(kCompiledKind) : key;
}

CheckedJob InspectionIndex::check_command(const Job& job) {
  CommandChecks::Findings findings = commands_.value().check(job);
  const KindIndex kind = kind_named(commands_.value().kind_key(job, findings, *scanner_));
  scanner_->learn_files(job.id, std::move(findings.files));
  const DeviceRequest device(job.settings);
  return {{.kind = kind,
           .on_gpu = device.type != DeviceRequest::Type::cpu,
           .may_share = device.may_share,
           .threads = device.threads,
           .work = {1},
           .is_command = true,
           .gpus = device.gpus},
          findings.inspection};
}

KindIndex InspectionIndex::kind_named(const std::string& key) {
  const auto [kind, is_new] = kinds_.try_emplace(key, kinds_.size());
  if (is_new) {
    kind_keys_.push_back(key);
  }
  return kind->second;
}

std::optional<CheckedJob> InspectionIndex::check(const Job& job) {
  if (is_command(job.settings)) {
    return check_command(job);
  }
  const auto found = by_key_.find(key_of(job));
  if (found == by_key_.end() || (job.settings.has("parent") && parent_of(job) == nullptr)) {
    return std::nullopt;
  }
  const auto& [inspection, kind, dataset] = found->second;
  scanner_->learn(job.id, inspection.issues);
  if (saves_weights(job.settings)) {
    parents_[job.id] = &found->second;
  }
  if (inspection.has_classes_first || inspection.suits_channels_last || inspection.is_compilable) {
    with_findings_[job.id] = &found->second;
  }
  const DeviceRequest device(job.settings);
  const auto steps = static_cast<double>(inspection.training_steps);
  const auto batches = static_cast<double>(inspection.scoring_batches);
  return CheckedJob{{.kind = kind,
                     .dataset = dataset,
                     .dataset_bytes = inspection.dataset_bytes,
                     .on_gpu = device.type != DeviceRequest::Type::cpu,
                     .may_use_cpu = device.type == DeviceRequest::Type::any,
                     .may_share = device.may_share,
                     .threads = device.threads,
                     .work = steps > 0 ? Work{steps, batches} : Work{batches},
                     .gpus = device.gpus,
                     .trunk_batches = trunk_batches_of(job, found->second)},
                    &inspection};
}

/// A guess, since only a worker sees the weights. A wrong one costs time, and changes no result.
size_t InspectionIndex::trunk_batches_of(const Job& job, const Inspected& inspected) {
  if (!inspected.inspection.may_share_passes) {
    return 0;
  }
  std::string key = std::to_string(inspected.kind) + ';' + std::to_string(inspected.dataset) +
                    model_key(job.settings);
  for (const char* name :
       {"seed", "shuffle", "weights", "parent", "augment.crop_padding", "augment.mixup"}) {
    key += ';' + (job.settings.has(name) ? canonical_json(job.settings.at(name)) : "");
  }
  return trunk_batches_.try_emplace(key, trunk_batches_.size() + 1).first->second;
}

Inspect InspectionIndex::question_for(const Job& job) {
  scanner_->watch(job.settings);
  const std::string parent = parent_id(job.settings);
  return {job.settings, parent.empty() ? "" : parents_.at(parent)->inspection.statistics};
}

void InspectionIndex::add(const Job& job, Inspection answer) {
  const KindIndex kind = kind_named(packrun::kind_key(job.settings, answer, *scanner_));
  const size_t dataset =
      datasets_.try_emplace(dataset_key(job.settings) + answer.statistics, datasets_.size())
          .first->second;
  by_key_.emplace(key_of(job), Inspected{std::move(answer), kind, dataset});
}

/// Equal for jobs that one compilation serves. It takes each real argument for a constant.
std::string InspectionIndex::compilation_key(const Job& job, const Inspected& inspected) {
  return std::to_string(inspected.kind) + python_call(job.settings, "model.");
}

void InspectionIndex::count_work(const Job& job) {
  if (const auto found = with_findings_.find(job.id);
      found != with_findings_.end() && found->second->inspection.is_compilable) {
    repaid_[compilation_key(job, *found->second)] += repaid_by(found->second->inspection);
    // A trial run of a shorter manifest may have left the profile of its uncompiled step.
    std::string& key = kind_keys_[found->second->kind];
    if (!key.ends_with(kCompiledKind) && compiles_if_it_pays(job.settings) && would_compile(job)) {
      key += kCompiledKind;
    }
  }
}

bool InspectionIndex::would_compile(const Job& job, std::optional<bool> was_compiled) const {
  const auto found = with_findings_.find(job.id);
  if (found == with_findings_.end() || !found->second->inspection.is_compilable) {
    return false;
  }
  const auto counted = repaid_.find(compilation_key(job, *found->second));
  const double repaid = std::max(repaid_by(found->second->inspection),
                                 counted != repaid_.end() ? counted->second : 0);
  return !compiles_if_it_pays(job.settings) || was_compiled.value_or(repaid >= 1);
}

void InspectionIndex::add_findings(Job& job, std::optional<bool> was_compiled) const {
  const auto found = with_findings_.find(job.id);
  if (found == with_findings_.end()) {
    return;
  }
  const Inspection& inspection = found->second->inspection;
  job.settings.set(kClassesFirstKey, {inspection.has_classes_first});
  job.settings.set(kChannelsLastKey, {inspection.suits_channels_last});
  job.settings.set(kCompiledKey, {users_code() && would_compile(job, was_compiled)});
}

const Inspection* InspectionIndex::of_parent(const Job& job) const {
  const Inspected* parent = parent_of(job);
  return parent != nullptr ? &parent->inspection : nullptr;
}

const InspectionIndex::Inspected* InspectionIndex::parent_of(const Job& job) const {
  const auto found = parents_.find(parent_id(job.settings));
  return found != parents_.end() ? found->second : nullptr;
}

/// A child's data is prepared as its parent's was.
std::string InspectionIndex::key_of(const Job& job) const {
  const Inspected* parent = parent_of(job);
  return inspection_key(job.settings) + (parent != nullptr ? std::to_string(parent->dataset) : "");
}

}  // namespace packrun
