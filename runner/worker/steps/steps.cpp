#include "runner/worker/steps/steps.h"

#include "runner/worker/steps/autograd_steps.h"
#include "runner/worker/steps/fused_mlp_steps.h"
#include "runner/worker/steps/lightning_steps.h"
#include "runner/worker/steps/trunk_steps.h"

namespace packrun::worker {

std::unique_ptr<Steps> make_steps(LoadedJob& job, const Device& device) {
  if (job.model.is_lightning()) {
    return std::make_unique<LightningSteps>(job, device.id());
  }
  if (job.trunk) {
    return std::make_unique<TrunkSteps>(job, device);
  }
  if (std::unique_ptr<Steps> fused =
          job.plan.compiles ? nullptr : make_fused_mlp_steps(job, device)) {
    return fused;
  }
  return std::make_unique<AutogradSteps>(job, device.id());
}

Steps::Steps(LoadedJob& job, at::Device device)
    : job_(&job),
      sums_(choose_loss(job.plan, job.description(), job.model), job.plan, job.description(),
            device) {
  if (job.model.python() != nullptr) {
    python_ = std::make_unique<PythonCourse>(job.plan, job.model);
  }
  for (const Phase phase : kPhases) {
    if (job.plan.has(phase)) {
      feeds_[phase] = make_feed(job.data, job.plan, phase, device);
    }
    if (SplitMetrics::is_needed(job.plan, phase, job.description())) {
      split_metrics_.try_emplace(phase, job.plan, phase, job.description(), sums_.loss(), device);
    }
  }
}

const SplitMetrics* Steps::split_metrics(Phase phase) const {
  const auto found = split_metrics_.find(phase);
  return found == split_metrics_.end() ? nullptr : &found->second;
}

void Steps::rewind() {
  for (auto& entry : feeds_) {
    entry.second->seek(0);
  }
  for (const auto& entry : split_metrics_) {
    entry.second.reset();
  }
  sums_.all().zero_();
}

void Steps::add_to(Snapshot& snapshot) const {
  int number = 0;
  for (const at::Tensor& tensor : job_->model.whole_state()) {
    if (is_writable(tensor)) {
      snapshot.live.add(c10::str("model.", number++), tensor);
    }
  }
  sums_.add_to(snapshot);
  for (const auto& [phase, metrics] : split_metrics_) {
    for (const auto& [name, tensor] : metrics.state()) {
      if (tensor.numel() > 0) {
        snapshot.live.add(c10::str("metrics.", static_cast<int>(phase), ".", name), tensor);
      }
    }
  }
}

void Steps::resume(const CheckpointHeader& header) {
  for (auto& [phase, source] : feeds_) {
    source->seek(header.position.done[static_cast<size_t>(phase)]);
  }
  sums_.resume(header);
}

}  // namespace packrun::worker
