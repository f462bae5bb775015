#include "runner/worker/trunk/shared_pass.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <utility>

namespace packrun::worker {

SharedPass::SharedPass(const PhaseFindings& trunk, std::vector<c10::Storage> frozen,
                       std::unique_ptr<BatchFeed> feed, std::shared_ptr<FeatureRing> ring,
                       IdleLanes& lanes)
    : trunk_(&trunk),
      frozen_(std::move(frozen)),
      feed_(std::move(feed)),
      ring_(std::move(ring)),
      lanes_(&lanes),
      lane_(lanes.take()),
      marks_(ring_->batches.size()) {
  for (const at::Tensor& table : ring_->tables) {
    outputs_.push_back(at::empty_like(table.narrow(0, 0, table.size(0) / std::ssize(marks_))));
  }
}

SharedPass::~SharedPass() {
  graphs_.clear();
  if (lane_) {
    lanes_->keep(std::move(lane_));
  }
}

int SharedPass::supply(const Upcoming& next, Lane& reader) {
  const int64_t end = next.first_batch + next.segment.batches;
  TORCH_INTERNAL_ASSERT(next.segment.batches <= std::ssize(marks_));
  int missing = 0;
  Lane::Mark latest = 0;
  for (int64_t batch = next.first_batch; batch < end; ++batch) {
    if (ring_->batches[slot_of(batch)] != batch) {
      try {
        compute(batch, next.segment.rows, next.uses_graphs);
      } catch (const std::exception&) {
        reader.enter();
        start_afresh();
        throw;
      }
      ++missing;
    }
    latest = std::max(latest, marks_[slot_of(batch)]);
  }
  reader.enter();
  // A job that is catching up must not wait for the batches of those ahead of it.
  if (latest > 0 && !lane_->has_reached(latest)) {
    reader.follow(*lane_);
  }
  reading_[&reader] = {next.first_batch - next.queued_batches, end};
  return missing;
}

void SharedPass::compute(int64_t batch, int64_t rows, bool uses_graphs) {
  if (!lane_) {
    lane_ = lanes_->take();
  }
  lane_->enter();
  const size_t slot = slot_of(batch);
  const int64_t evicted = std::exchange(ring_->batches[slot], FeatureRing::kNoBatch);
  if (std::exchange(next_batch_, batch + 1) != batch) {
    feed_->seek(batch);
  }
  feed_->stage();
  // Libraries set themselves up in the first pass of each shape, which cannot be captured.
  const auto [graph, is_first] = graphs_.try_emplace(rows);
  if (uses_graphs && !is_first && !graph->second) {
    graph->second = lane_->capture([&] { run_trunk(rows); });
  }
  if (graph->second) {
    graph->second();
  } else {
    run_trunk(rows);
  }
  for (const auto& [reader, batches] : reading_) {
    if (evicted != FeatureRing::kNoBatch && batches.first <= evicted && evicted < batches.end) {
      lane_->follow(*reader);
    }
  }
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const at::Tensor& output = outputs_[index];
    ring_->tables[index]
        .narrow(0, static_cast<int64_t>(slot) * output.size(0), rows)
        .copy_(output.narrow(0, 0, rows));
  }
  marks_[slot] = lane_->mark();
  ring_->batches[slot] = batch;
}

void SharedPass::run_trunk(int64_t rows) {
  const auto sources = [&](size_t value) {
    return value < frozen_.size()
               ? frozen_[value]
               : feed_->gather_field(lane_->kernels(), value - frozen_.size(), 0, rows).storage();
  };
  const bool is_whole = rows == trunk_->recordings.rbegin()->first;
  const std::vector<at::Tensor> features =
      is_whole && trunk_->folded ? trunk_->folded->compute_features(sources)
                                 : trunk_->recordings.at(rows).compute_features(sources);
  for (size_t index = 0; index < features.size(); ++index) {
    outputs_[index].narrow(0, 0, rows).copy_(features[index]);
  }
  feed_->advance(1);
}

/// After a failure the lane may be stuck in a capture, and the other jobs must go on.
void SharedPass::start_afresh() {
  if (lane_) {
    lane_->wait();
  }
  graphs_.clear();
  lane_.reset();
  std::ranges::fill(marks_, 0);
  next_batch_ = FeatureRing::kNoBatch;
}

}  // namespace packrun::worker
