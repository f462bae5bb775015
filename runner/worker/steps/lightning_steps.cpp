#include "runner/worker/steps/lightning_steps.h"

#include <ATen/core/grad_mode.h>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {

sdk::Tensors LightningSteps::run(const Segment& segment, Lane& lane) {
  const QuickLinearScope quick_linear;
  apply(job().plan.arithmetic);
  const at::AutoGradMode gradients(segment.phase == Phase::training);
  const BatchFeed& source = feed(segment.phase);

  sdk::Tensors outputs;
  int offset = 0;
  for (const sdk::Tensors& batch : source.gather(lane.kernels(), segment.batches, segment.rows)) {
    python()->announce(segment.phase, offset);
    outputs = job().model.take_step(batch);
    if (const SplitMetrics* metrics = split_metrics(segment.phase)) {
      metrics->add_batch(outputs, batch, source.position(), offset, lane.kernels());
    }
    ++offset;
  }
  source.advance(segment.batches);
  return outputs;
}

}  // namespace packrun::worker
