#include "runner/worker/steps/autograd_steps.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include "runner/worker/device/torch_flags.h"
#include "runner/worker/steps/channels_last.h"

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

/// A pass's last step may have fewer batches. The device tells which, since graphs are replayed.
at::Tensor share_of_step(const at::Tensor& gradient, const kernels::Accumulation& accumulation,
                         const BatchFeed& feed, int offset) {
  if (!accumulation.is_used()) {
    return gradient;
  }
  const auto [per_step, per_pass] = accumulation;
  const int64_t left = per_pass % per_step;
  const at::Tensor in_pass = feed.position_tensor()[0].add(offset).remainder(per_pass);
  const at::Tensor batches = in_pass.ge(per_pass - left).mul(left - per_step).add(per_step);
  return gradient.div(batches.to(gradient.device()));
}

}  // namespace

AutogradSteps::AutogradSteps(LoadedJob& job, at::Device device)
    : Steps(job, device),
      loss_(job.plan, job.description(), job.model, sums()),
      method_(job.model.fuses() && device != at::kCPU ? "with fused convolutions"
                                                      : job.plan.method()) {
  if (job.plan.has(Phase::training) && !job.model.has_python_optimizer()) {
    optimizer_.emplace(job.plan, job.model);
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
  const at::AutoGradMode gradients(trains);
  const BatchFeed& source = feed(segment.phase);

  sdk::Tensors outputs;
  int offset = 0;
  for (sdk::Tensors& batch : gather(segment, lane)) {
    if (python() != nullptr) {
      python()->announce(segment.phase, offset);
    }
    job().model.set_training(trains);
    BackwardSeed seed;
    {
      const auto autocast = enter_autocast(arithmetic.precision, sums().all().device().type());
      outputs = {};  // frees the last step's before this one's are made
      outputs = forward(batch, offset, on_branch);
      seed = loss_.add_batch(segment.phase, outputs, batch, kernels, source.own_share(offset));
    }
    if (trains && !optimizer_) {
      seed.gradient = share_of_step(seed.gradient, job().plan.update.accumulation, source, offset);
      python()->update(seed);
    } else if (trains) {
      optimizer_.value().step(seed, source.position(), offset, streams_ > 1, kernels);
    } else if (const SplitMetrics* metrics = split_metrics(segment.phase)) {
      metrics->add_batch(outputs, batch, source.position(), offset, kernels);
    }
    if (python() != nullptr) {
      python()->end_batch();
    }
    batch = {};
    ++offset;
  }
  source.advance(segment.batches);
  return outputs;
}

std::vector<sdk::Tensors> AutogradSteps::gather(const Segment& segment, Lane& lane) {
  return feed(segment.phase).gather(lane.kernels(), segment.batches, segment.rows);
}

sdk::Tensors AutogradSteps::forward(sdk::Tensors& batch, int /*offset*/,
                                    const OnBranch& on_branch) {
  if (!job().plan.is_channels_last) {
    return job().model.forward(batch, on_branch);
  }
  const ChannelsLastScope convolutions;
  return job().model.forward(in_channels_last(batch), on_branch);
}

sdk::Tensors AutogradSteps::try_forward(Phase phase, sdk::Tensors batch,
                                        const OnBranch& on_branch) {
  const QuickLinearScope quick_linear;
  const at::AutoGradMode gradients(phase == Phase::training);
  job().model.set_training(phase == Phase::training);
  const auto autocast =
      enter_autocast(job().plan.arithmetic.precision, sums().all().device().type());
  return forward(batch, 0, on_branch);
}

void AutogradSteps::use_averaged_weights(bool is_wanted) {
  if (optimizer_) {
    optimizer_->use_averaged_weights(is_wanted);
  } else if (python() != nullptr) {
    python()->use_averaged_weights(is_wanted);
  }
}

void AutogradSteps::set_plateau_factor(double factor) {
  if (optimizer_) {
    optimizer_->set_plateau_factor(factor);
  } else {
    python()->set_plateau_factor(factor);
  }
}

void AutogradSteps::rewind() {
  Steps::rewind();
  if (optimizer_) {
    optimizer_->rewind();
  }
}

void AutogradSteps::add_to(Snapshot& snapshot) const {
  Steps::add_to(snapshot);
  if (optimizer_) {
    optimizer_->add_to(snapshot);
  }
}

void AutogradSteps::resume(const CheckpointHeader& header) {
  Steps::resume(header);
  if (optimizer_) {
    optimizer_->resume(header);
  }
}

}  // namespace packrun::worker
