#include "runner/worker/steps/autograd_steps.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {

AutogradSteps::AutogradSteps(LoadedJob& job, at::Device device)
    : job_(&job),
      objective_(job.plan, job.data->host->description(), job.model, device),
      sums_(at::zeros({std::ssize(kPhases), Loss::kSumCount},
                      at::TensorOptions(device).dtype(at::kDouble))) {
  for (const Phase phase : kPhases) {
    if (job.plan.has(phase)) {
      feeds_.try_emplace(phase, job.data, job.plan, phase, device);
    }
    if (const DataDescription& data = job.data->host->description();
        SplitMetrics::is_needed(job.plan, phase, data)) {
      graders_.try_emplace(phase, job.plan, phase, data, objective_.loss(), device);
    }
  }
  if (job.plan.has(Phase::training)) {
    optimizer_.emplace(job.plan.update, job.model.trained_parameters());
  }
  if (job.fusion) {
    fused_.emplace(*job.fusion, job.plan, feed(Phase::training), optimizer_.value(),
                   sums(Phase::training));
    objective_.expect_sums_of(job.fusion->loss);
  }
}

sdk::Tensors AutogradSteps::run(const Segment& segment, Lane& lane) {
  const kernels::Kernels& kernels = lane.kernels();
  const bool trains = segment.phase == Phase::training;
  if (trains && fused_) {
    fused_->run(segment.batches, segment.rows, kernels);
    return {};
  }
  const auto on_branch = [&](int64_t index) {
    if (index < 0) {
      streams_ = std::max(streams_, lane.join_branches());
    } else {
      lane.enter_branch(index);
    }
  };
  apply(job_->plan.arithmetic);
  job_->model.set_training(trains);
  const at::AutoGradMode gradients(trains);
  const BatchFeed& source = feed(segment.phase);
  const at::Tensor phase_sums = sums(segment.phase);

  sdk::Tensors outputs;
  int offset = 0;
  for (const sdk::Tensors& batch : source.gather(kernels, segment.batches, segment.rows)) {
    BackwardSeed seed;
    {
      const AutocastScope autocast(job_->plan.arithmetic.precision, sums_.device().type());
      outputs = {};  // frees the last step's before this one's are made
      outputs = job_->model.forward(batch, on_branch);
      seed = objective_.add_batch(job_->model, outputs, batch, phase_sums, kernels);
    }
    if (trains) {
      optimizer_.value().step(seed, source.position(), offset, streams_ > 1, kernels);
    } else if (const SplitMetrics* marks = grader(segment.phase)) {
      marks->add_batch(outputs, batch, source.position(), offset, kernels);
    }
    ++offset;
  }
  source.advance(segment.batches);
  return outputs;
}

const SplitMetrics* AutogradSteps::grader(Phase phase) const {
  const auto found = graders_.find(phase);
  return found == graders_.end() ? nullptr : &found->second;
}

int64_t AutogradSteps::grader_bytes() const {
  int64_t bytes = 0;
  for (const auto& entry : graders_) {
    for (const sdk::NamedTensor& part : entry.second.state()) {
      bytes += static_cast<int64_t>(part.tensor.nbytes());
    }
  }
  return bytes;
}

void AutogradSteps::rewind() {
  for (auto& entry : feeds_) {
    entry.second.seek(0);
  }
  if (optimizer_) {
    optimizer_->reset();
  }
  for (const auto& entry : graders_) {
    entry.second.reset();
  }
  sums_.zero_();
}

void AutogradSteps::add_to(Snapshot& snapshot) const {
  int number = 0;
  for (const at::Tensor& tensor : job_->model.whole_state()) {
    // A constant may be an expanded view, which cannot be written and cannot have changed.
    if (at::has_internal_overlap(tensor) != at::MemOverlap::Yes) {
      snapshot.live.add(c10::str("model.", number++), tensor);
    }
  }
  snapshot.live.add("sums", sums_);
  for (const auto& [phase, marks] : graders_) {
    for (const auto& [name, tensor] : marks.state()) {
      if (tensor.numel() > 0) {
        snapshot.live.add(c10::str("metrics.", static_cast<int>(phase), ".", name), tensor);
      }
    }
  }
  if (optimizer_) {
    snapshot.live.add("optimizer", optimizer_->state());
    snapshot.bookmark.missed_steps = optimizer_->missed_steps();
  }
  objective_.add_to(snapshot.bookmark);
}

void AutogradSteps::resume(const CheckpointHeader& bookmark) {
  for (auto& [phase, source] : feeds_) {
    source.seek(bookmark.position.done[static_cast<size_t>(phase)]);
  }
  if (optimizer_) {
    optimizer_->set_missed_steps(bookmark.missed_steps);
  }
  objective_.resume(bookmark);
}

}  // namespace packrun::worker
