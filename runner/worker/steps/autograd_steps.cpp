#include "runner/worker/steps/autograd_steps.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {
namespace {

/// Mixed precision while the result lives, if the job asks for it.
auto enter_autocast(Precision precision, c10::DeviceType device) {
  if (precision == Precision::bf16) {
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_enabled(device, true);
  }
  return c10::make_scope_exit([device] { at::autocast::set_autocast_enabled(device, false); });
}

}  // namespace

AutogradSteps::AutogradSteps(LoadedJob& job, at::Device device)
    : Steps(job, device), loss_(job.plan, job.description(), job.model, sums()) {
  if (job.plan.has(Phase::training)) {
    optimizer_.emplace(job.plan.update, job.model.trained_parameters());
  }
}

sdk::Tensors AutogradSteps::run(const Segment& segment, Lane& lane) {
  const kernels::Kernels& kernels = lane.kernels();
  const Arithmetic& arithmetic = job().plan.arithmetic;
  const bool trains = segment.phase == Phase::training;
  const auto on_branch = [&](int64_t index) {
    if (index < 0) {
      streams_ = std::max(streams_, lane.join_branches());
    } else {
      lane.enter_branch(index);
    }
  };
  const QuickLinearScope quick_linear;
  apply(arithmetic);
  job().model.set_training(trains);
  const at::AutoGradMode gradients(trains);
  const BatchFeed& source = feed(segment.phase);

  sdk::Tensors outputs;
  int offset = 0;
  for (const sdk::Tensors& batch : source.gather(kernels, segment.batches, segment.rows)) {
    BackwardSeed seed;
    {
      const auto autocast = enter_autocast(arithmetic.precision, sums().all().device().type());
      outputs = {};  // frees the last step's before this one's are made
      outputs = job().model.forward(batch, on_branch);
      seed = loss_.add_batch(segment.phase, outputs, batch, kernels);
    }
    if (trains) {
      optimizer_.value().step(seed, source.position(), offset, streams_ > 1, kernels);
    } else if (const SplitMetrics* metrics = split_metrics(segment.phase)) {
      metrics->add_batch(outputs, batch, source.position(), offset, kernels);
    }
    ++offset;
  }
  source.advance(segment.batches);
  return outputs;
}

void AutogradSteps::rewind() {
  Steps::rewind();
  if (optimizer_) {
    optimizer_->reset();
  }
}

void AutogradSteps::add_to(Snapshot& snapshot) const {
  Steps::add_to(snapshot);
  if (optimizer_) {
    snapshot.live.add("optimizer", optimizer_->state());
    snapshot.header.missed_steps = optimizer_->missed_steps();
  }
}

void AutogradSteps::resume(const CheckpointHeader& header) {
  Steps::resume(header);
  if (optimizer_) {
    optimizer_->set_missed_steps(header.missed_steps);
  }
}

}  // namespace packrun::worker
