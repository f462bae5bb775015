// What the blocks of a team do once for several batches: all that no weight bears on.
#pragma once

#include "runner/worker/kernels/fused_mlp/tiles.h"
#include "runner/worker/kernels/fused_mlp/training.h"

namespace packrun::fused_mlp {

PACKRUN_PORTABLE BatchFacts* facts_in(const Layout& layout, float* shared) {
  return reinterpret_cast<BatchFacts*>(shared + layout.batch_facts);
}

PACKRUN_PORTABLE const int64_t* labels_of(const Training& job, int step) {
  const kernels::FieldGather& field = job.gather.fields[Training::kTargetField];
  return static_cast<const int64_t*>(field.destination) + step * field.batch_stride;
}

/// Gathers this block's share of `count` batches. `find(batch, row)` gives a row's source, and
/// `copy(source, batch, row, first, stride)` copies some of it.
template <typename Team, typename Find, typename Copy>
PACKRUN_PORTABLE void gather_chunk(const Training& job, Team team, float* shared, int count,
                                   const Find& find, const Copy& copy) {
  using Source = decltype(find(0, 0));
  constexpr int kRound = kThreads * sizeof(kernels::RowSource) / sizeof(Source);
  auto* const sources = reinterpret_cast<Source*>(shared + job.layout.partials);
  const int rows = job.gather.rows;
  const int each = (count * rows + job.layout.blocks - 1) / job.layout.blocks;
  const int end = least(count * rows, (team.block() + 1) * each);
  for (int first = team.block() * each; first < end; first += kRound) {
    const int round = least(kRound, end - first);
    for (int i = team.thread(); i < round; i += team.threads()) {
      sources[i] = find((first + i) / rows, (first + i) % rows);
    }
    team.sync();
    constexpr int kWidth = Team::kRowThreads;
    for (int i = team.thread() / kWidth; i < round; i += team.threads() / kWidth) {
      copy(sources[i], (first + i) / rows, (first + i) % rows, team.thread() % kWidth, kWidth);
    }
    team.sync();
  }
}

/// Works out the optimizer's scalars for `count` steps, and gathers their batches. With a recipe,
/// the scalars are those of a rate of 1 and no decay.
template <bool HasRecipe, typename Team>
PACKRUN_NOT_INLINED void prepare_chunk(const Training& job, Team team, float* shared,
                                       int first_step, int count) {
  const kernels::UpdateRule& rule = job.rule;
  const kernels::Gather& gather = job.gather;
  auto* const scalars = reinterpret_cast<kernels::StepScalars*>(shared + job.layout.scalars);
  BatchFacts* const facts = facts_in(job.layout, shared);
  const bool mixes = HasRecipe && gather.mixup_alpha > 0;
  for (int step = team.threads() - 1 - team.thread(); step < count; step += team.threads()) {
    const int64_t batch = *job.position + first_step + step;
    if constexpr (HasRecipe) {
      const int64_t number = rule.accumulation.steps_in(batch);
      scalars[step] = kernels::step_scalars(rule, {1, 0}, number, 0);
      facts[step] = {rule.accumulation.role_of(batch),
                     static_cast<float>(rule.schedule.factor(number)),
                     mixes ? kernels::own_share_of(gather, first_step + step) : 1,
                     static_cast<float>(gather.rows), 0};
    } else {
      scalars[step] =
          kernels::step_scalars(rule, {rule.learning_rate, rule.weight_decay}, batch, 0);
    }
  }
  if (mixes) {
    gather_chunk(
        job, team, shared, count,
        [&](int step, int row) { return kernels::mixed_source_of(gather, first_step + step, row); },
        [&](kernels::MixedSource source, int step, int row, int first, int stride) {
          kernels::mix_row(gather, source, facts[step].own_share, step, row, first, stride);
        });
    return;
  }
  gather_chunk(
      job, team, shared, count,
      [&](int step, int row) { return kernels::source_of(gather, first_step + step, row); },
      [&](kernels::RowSource source, int step, int row, int first, int stride) {
        kernels::gather_row(gather, source, step, row, first, stride);
      });
}

/// Adds up the labels of each batch of a chunk that every block has gathered.
template <typename Team>
PACKRUN_NOT_INLINED void weigh_chunk(const Training& job, Team team, float* shared, int count) {
  constexpr int kParts = kThreads / kMostChunkSteps;
  const kernels::LabelRule& rule = job.recipe.labels;
  BatchFacts* const facts = facts_in(job.layout, shared);
  const Matrix parts{shared + job.layout.partials, 2};
  for (int part = team.thread(); part < count * kParts; part += team.threads()) {
    const int64_t* const labels = labels_of(job, part / kParts);
    float weight = 0;
    float number = 0;
    for (int row = part % kParts; row < job.gather.rows; row += kParts) {
      weight += rule.weight_of(labels[row]);
      number += labels[row] == rule.ignored ? 0 : 1;
    }
    parts.at(part, 0) = weight;
    parts.at(part, 1) = number;
  }
  team.sync();
  for (int step = team.thread(); step < count; step += team.threads()) {
    facts[step].label_weight = 0;
    for (int part = step * kParts; part < (step + 1) * kParts; ++part) {
      facts[step].label_weight += parts.at(part, 0);
      facts[step].label_count += parts.at(part, 1);
    }
  }
  team.sync();
  if (team.block() == 0 && team.thread() == team.threads() - 1) {
    double weight = job.recipe.label_sums[0];
    double number = job.recipe.label_sums[1];
    for (int step = 0; step < count; ++step) {
      weight += facts[step].label_weight;
      number += facts[step].label_count;
    }
    job.recipe.label_sums[0] = weight;
    job.recipe.label_sums[1] = number;
  }
}

}  // namespace packrun::fused_mlp
