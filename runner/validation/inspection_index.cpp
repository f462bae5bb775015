#include "runner/validation/inspection_index.h"

#include "runner/job/setting_views.h"
#include "runner/job/sharing_keys.h"

namespace packrun {

std::string kind_key(const Settings& settings, const Inspection& inspection,
                     record::InputScanner& scanner) {
  std::string key = computation_key(settings) + inspection.data_shape + ";files=";
  for (const auto& [name, path] : record::input_files(Settings(settings.flatten("model.")))) {
    key += scanner.files().present_hash(path);
  }
  return key;
}

std::optional<CheckedJob> InspectionIndex::check(const Job& job) {
  const auto found = by_key_.find(key_of(job));
  if (found == by_key_.end() || (job.settings.has("parent") && parent_of(job) == nullptr)) {
    return std::nullopt;
  }
  const auto& [inspection, kind, dataset] = found->second;
  scanner_->learn(job.id, inspection.issues);
  if (saves_weights(job.settings)) {
    parents_[job.id] = &found->second;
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
                     .work = steps > 0 ? Work{steps, batches} : Work{batches}},
                    &inspection};
}

Inspect InspectionIndex::question_for(const Job& job) {
  scanner_->watch(job.settings);
  const std::string parent = parent_id(job.settings);
  return {job.settings, parent.empty() ? "" : parents_.at(parent)->inspection.statistics};
}

void InspectionIndex::add(const Job& job, Inspection answer) {
  const auto [kind, is_new] =
      kinds_.try_emplace(packrun::kind_key(job.settings, answer, *scanner_), kinds_.size());
  if (is_new) {
    kind_keys_.push_back(kind->first);
  }
  const size_t dataset =
      datasets_.try_emplace(dataset_key(job.settings) + answer.statistics, datasets_.size())
          .first->second;
  by_key_.emplace(key_of(job), Inspected{std::move(answer), kind->second, dataset});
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
