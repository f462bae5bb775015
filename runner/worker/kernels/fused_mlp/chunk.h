#pragma once

#include "runner/worker/kernels/fused_mlp/tiles.h"
#include "runner/worker/kernels/fused_mlp/training.h"

namespace packrun::fused_mlp {

/// Works out the optimizer's scalars for `count` steps, and gathers this block's share of their
/// batches.
template <typename Team>
PACKRUN_NOT_INLINED void prepare_chunk(const Training& job, Team team, float* shared,
                                       int first_step, int count) {
  auto* const scalars = reinterpret_cast<kernels::StepScalars*>(shared + job.layout.scalars);
  for (int step = team.threads() - 1 - team.thread(); step < count; step += team.threads()) {
    scalars[step] = kernels::step_scalars(job.rule, *job.position + first_step + step, 0);
  }
  auto* const sources = reinterpret_cast<kernels::RowSource*>(shared + job.layout.partials);
  const int rows = job.gather.rows;
  const int each = (count * rows + job.layout.blocks - 1) / job.layout.blocks;
  const int end = least(count * rows, (team.block() + 1) * each);
  for (int first = team.block() * each; first < end; first += kThreads) {
    const int round = least(kThreads, end - first);
    for (int i = team.thread(); i < round; i += team.threads()) {
      sources[i] =
          kernels::source_of(job.gather, first_step + (first + i) / rows, (first + i) % rows);
    }
    team.sync();
    constexpr int kWidth = Team::kRowThreads;
    for (int i = team.thread() / kWidth; i < round; i += team.threads() / kWidth) {
      kernels::gather_row(job.gather, sources[i], (first + i) / rows, (first + i) % rows,
                          team.thread() % kWidth, kWidth);
    }
    team.sync();
  }
}

}  // namespace packrun::fused_mlp
