#include "runner/worker/trunk/trunk.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

namespace packrun::worker {
namespace {

// A study takes about eight forward passes, and the tables one pass over the split.
constexpr int64_t kLeastPasses = 3;
constexpr int64_t kLeastSavedBatches = 32;
constexpr int64_t kFeatureMemoryDivisor = 20;
// Each CPU worker holds its own, and there may be a hundred on a host.
constexpr int64_t kFeatureBytesOnCpu = int64_t{256} << 20;

/// Whole batches, whatever the job's seed. The last one wraps around.
std::unique_ptr<BatchFeed> feed_for_all_jobs(const std::shared_ptr<const PlacedData>& data,
                                             JobPlan plan, Phase phase, bool shuffles,
                                             at::Device device) {
  PhasePlan& batches = plan.phases[static_cast<size_t>(phase)].value();
  batches.order = {batches.order.samples, batches.order.batch_size, shuffles};
  batches.batches = shuffles ? 2 : batches.order.batches_per_pass();
  plan.crop_padding = 0;
  plan.flip = false;
  plan.mixup_alpha = 0;
  return make_feed(data, plan, phase, device);
}

sdk::Tensors next_batch(BatchFeed& feed, int64_t rows, Lane& lane) {
  feed.stage();
  sdk::Tensors batch = feed.gather(lane.kernels(), 1, rows).front();
  feed.advance(1);
  return batch;
}

}  // namespace

bool may_keep_features(const JobPlan& plan, const DataDescription& data, Phase phase) {
  const bool augments = plan.crop_padding > 0 || plan.flip || plan.mixup_alpha > 0;
  if (!plan.may_fuse || augments || !plan.has(phase) ||
      data.loaders[plan.at(phase).split].streams) {
    return false;
  }
  const int64_t per_pass = plan.at(phase).order.batches_per_pass();
  return plan.batches(phase) >= std::max(kLeastPasses * per_pass, per_pass + kLeastSavedBatches) &&
         (phase == Phase::training || may_keep_features(plan, data, Phase::training));
}

int64_t most_feature_bytes(const Device& device) {
  return device.memory_bytes() > 0 ? device.memory_bytes() / kFeatureMemoryDivisor
                                   : kFeatureBytesOnCpu;
}

Trunk::Trunk(PluginModel twin, std::vector<std::string> digests,
             std::shared_ptr<SharedMemory> memory)
    : twin_(std::move(twin)),
      digests_(std::move(digests)),
      memory_(std::move(memory)),
      held_bytes_(twin_->state_bytes()) {}

void Trunk::read_samples(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan,
                         Lane& lane, at::Device device) {
  for (const Phase phase : kPhases) {
    // One phase trains, and one evaluates.
    if (!plan.has(phase) || samples_.contains(phase) || samples_.size() == 2) {
      continue;
    }
    // A split may begin with samples that are much alike.
    const auto feed = feed_for_all_jobs(data, plan, phase, /*shuffles=*/true, device);
    const int64_t rows = plan.at(phase).order.batch_size;
    StudiedPhase studied{next_batch(*feed, rows, lane), {}, plan.at(phase).last_batch_size()};
    if (may_keep_features(plan, data->host->description(), phase)) {
      studied.other_batch = next_batch(*feed, rows, lane);
    }
    lane.wait();
    samples_[phase] = std::move(studied);
  }
}

void Trunk::study(const TriedForward& forward, const JobPlan& plan, Lane& lane,
                  const Device& device) {
  const std::vector<at::Tensor> state = twin_->whole_state();
  TrunkFindings findings = study_trunk(*twin_, forward, samples_, plan.arithmetic.precision, lane);
  std::map<Phase, Kept> kept;
  std::vector<bool> is_in_features(state.size());
  int64_t bytes = 0;
  for (auto& [phase, found] : findings.phases) {
    const kernels::SampleOrder& order = plan.at(phase).order;
    const int64_t batches = (order.samples + order.batch_size - 1) / order.batch_size;
    int64_t more = 0;
    for (const at::Tensor& feature : found.features) {
      more += batches * static_cast<int64_t>(feature.nbytes());
    }
    if (bytes + more > most_feature_bytes(device) ||
        (phase != Phase::training && !kept.contains(Phase::training))) {
      break;
    }
    bytes += more;
    Kept& own = kept[phase] = {std::move(found)};
    for (const at::Tensor& feature : std::exchange(own.features, {})) {
      own.tables.push_back(at::zeros({batches * order.batch_size, feature.size(1), feature.size(2)},
                                     feature.options()));
    }
    own.sample_numbers = at::arange(order.samples, at::TensorOptions(device.id()).dtype(at::kLong));
    for (const auto& entry : own.recordings) {
      for (size_t place = 0; place < state.size(); ++place) {
        is_in_features[place] = is_in_features[place] || entry.second.is_skipped[place];
      }
    }
  }
  lane.wait();
  for (size_t place = 0; place < state.size(); ++place) {
    skipped_bytes_ += is_in_features[place] ? static_cast<int64_t>(state[place].nbytes()) : 0;
  }
  kept_ = std::move(kept);
  is_frozen_ = std::move(findings.is_frozen);
  is_in_features_ = std::move(is_in_features);
  held_bytes_ = bytes;
  samples_.clear();
  twin_.reset();
}

bool Trunk::fill(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan,
                 const std::vector<at::Tensor>& state, Lane& lane) {
  for (auto& [phase, own] : kept_) {
    const int64_t rows = plan.at(phase).order.batch_size;
    if (own.batches_done * rows == own.tables.front().size(0)) {
      continue;
    }
    // Until the batch is done, so that one which throws is begun again.
    std::unique_ptr<BatchFeed> feed = std::move(own.feed);
    if (!feed) {
      feed = feed_for_all_jobs(data, plan, phase, /*shuffles=*/false, own.sample_numbers.device());
      feed->seek(own.batches_done);
    }
    feed->stage();
    const std::vector<at::Tensor> features =
        own.recordings.at(rows).compute_features([&](size_t value) {
          return value < state.size()
                     ? state[value].storage()
                     : feed->gather_field(lane.kernels(), value - state.size(), 0, rows).storage();
        });
    for (size_t index = 0; index < features.size(); ++index) {
      own.tables[index].narrow(0, own.batches_done * rows, rows).copy_(features[index]);
    }
    feed->advance(1);
    lane.wait();  // the next batch, and any step, may be on another lane
    if (++own.batches_done * rows < own.tables.front().size(0)) {
      own.feed = std::move(feed);
    }
    return true;
  }
  return false;
}

const Trunk::Kept* Trunk::kept(Phase phase) const {
  const auto found = kept_.find(phase);
  return found != kept_.end() ? &found->second : nullptr;
}

std::string digest_of(const at::Tensor& tensor) {
  const at::Tensor numbers = tensor.detach().to(at::Device(at::kCPU)).contiguous();
  const std::string_view bytes(static_cast<const char*>(numbers.const_data_ptr()),
                               numbers.nbytes());
  return c10::str(std::hash<std::string_view>()(bytes), tensor.scalar_type(), tensor.sizes(),
                  tensor.strides(), tensor.storage_offset());
}

}  // namespace packrun::worker
