#include "runner/coordinator/checkpoint_index.h"

#include <algorithm>
#include <utility>

#include "runner/job/checkpoint_progress.h"
#include "runner/support/files.h"

namespace packrun {

CheckpointIndex::CheckpointIndex(const Workload& workload, Scheduler& scheduler)
    : workload_(&workload), scheduler_(&scheduler) {
  if (!workload.directory.root.empty()) {
    found_at_start_ = workload.directory.checkpointed_jobs();
  }
}

void CheckpointIndex::look_for(JobIndex job) {
  const std::string& id = workload_->jobs[job].job.id;
  if (!found_at_start_.contains(id)) {
    return;
  }
  const std::filesystem::path file = workload_->directory.checkpoint(id);
  if (std::error_code ignored; std::filesystem::exists(file, ignored)) {
    const CheckpointProgress found = read_checkpoint_progress(file);
    const std::string& type = found.device_model;
    scheduler_->on_state_found(job, type != "cpu" ? std::optional(type) : std::nullopt,
                               found.fraction);
    furthest_[job] = found.fraction;
    if (!type.empty()) {
      was_compiled_[job] = found.is_compiled;
    }
  }
}

std::optional<bool> CheckpointIndex::was_compiled(JobIndex job) const {
  const auto found = was_compiled_.find(job);
  return found != was_compiled_.end() ? std::optional(found->second) : std::nullopt;
}

bool CheckpointIndex::on_saved(JobIndex job, double fraction) {
  scheduler_->on_saved(job, fraction);
  double& furthest = furthest_[job];
  return std::exchange(furthest, std::max(furthest, fraction)) < fraction;
}

void CheckpointIndex::remove(JobIndex job) {
  if (furthest_.erase(job) == 0) {
    return;
  }
  scheduler_->on_state_lost(job);
  if (std::error_code ignored; !workload_->directory.root.empty()) {
    const std::filesystem::path file = workload_->directory.checkpoint(workload_->jobs[job].job.id);
    std::filesystem::remove(file, ignored);
    std::filesystem::remove(unused_checkpoint(file), ignored);
  }
}

}  // namespace packrun
