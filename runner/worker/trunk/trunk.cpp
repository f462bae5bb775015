#include "runner/worker/trunk/trunk.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <bit>
#include <limits>

namespace packrun::worker {
namespace {

// A study takes about eight forward passes, and the tables one pass over the split.
constexpr int64_t kLeastPasses = 3;
constexpr int64_t kLeastSavedBatches = 32;
constexpr int64_t kFeatureMemoryDivisor = 20;
// Each CPU worker holds its own, and there may be a hundred on a host.
constexpr int64_t kFeatureBytesOnCpu = int64_t{256} << 20;
// Of the features' memory, since each seed has a ring of its own.
constexpr int64_t kRingDivisor = 4;
// More than one graph of steps reads.
constexpr int64_t kLeastRingBatches = 32;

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

/// Compiled code cannot be made to skip its trunk.
bool may_skip_trunk(const JobPlan& plan) {
  return plan.may_fuse && !plan.compiles;
}

bool is_worth_a_study(const JobPlan& plan, const DataDescription& data) {
  return may_skip_trunk(plan) && plan.batches(Phase::training) >= kLeastSavedBatches &&
         !data.loaders[Split::train].streams;
}

/// Equal for jobs of one trunk whose training batches are.
std::string order_of_batches(const JobPlan& plan) {
  const kernels::SampleOrder& order = plan.at(Phase::training).order;
  return c10::str(order.samples, ";", order.drops_last, order.shuffle, ";", order.seed, ";",
                  plan.crop_padding, ";", plan.flip, ";",
                  std::bit_cast<uint32_t>(plan.mixup_alpha));
}

/// How many batches a ring has room for; 0 if they are too large.
int64_t ring_batches_for(const JobPlan& plan, int64_t batch_bytes, const Device& device) {
  const int64_t fitting = most_feature_bytes(device) / kRingDivisor / batch_bytes;
  const int64_t wanted =
      std::min({fitting, rounded_length(plan), resident_limit(device) / batch_bytes});
  return fitting < kLeastRingBatches ? 0 : std::max(wanted, kLeastRingBatches);
}

}  // namespace

int64_t rounded_length(const JobPlan& plan) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(plan.batches(Phase::training))));
}

bool may_keep_features(const JobPlan& plan, const DataDescription& data, Phase phase) {
  const bool augments = plan.crop_padding > 0 || plan.flip || plan.mixup_alpha > 0;
  if (!may_skip_trunk(plan) || (augments && phase == Phase::training) || !plan.has(phase) ||
      data.loaders[plan.at(phase).split].streams) {
    return false;
  }
  const int64_t per_pass = plan.at(phase).order.batches_per_pass();
  return plan.batches(phase) >= std::max(kLeastPasses * per_pass, per_pass + kLeastSavedBatches) &&
         (phase == Phase::training || is_worth_a_study(plan, data));
}

bool may_share_passes(const JobPlan& plan, const DataDescription& data) {
  return is_worth_a_study(plan, data) && !may_keep_features(plan, data, Phase::training);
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
  may_share_passes_ = may_share_passes(plan, data->host->description());
  for (const Phase phase : kPhases) {
    // One phase trains, and one evaluates.
    if (!plan.has(phase) || samples_.contains(phase) || samples_.size() == 2) {
      continue;
    }
    // A split may begin with samples that are much alike.
    const auto feed = feed_for_all_jobs(data, plan, phase, /*shuffles=*/true, device);
    const int64_t rows = plan.at(phase).order.batch_size;
    StudiedPhase studied{next_batch(*feed, rows, lane), {}, plan.at(phase).last_batch_size()};
    studied.runs_trunk_often = phase == Phase::training && may_share_passes_;
    if (may_keep_features(plan, data->host->description(), phase) || studied.runs_trunk_often) {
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
  int64_t ring_batches = 0;
  int64_t ring_bytes = 0;
  int64_t room = most_feature_bytes(device);
  for (auto& [phase, found] : findings.phases) {
    const kernels::SampleOrder& order = plan.at(phase).order;
    const int64_t batches = (order.samples + order.batch_size - 1) / order.batch_size;
    int64_t batch_bytes = 0;
    for (const at::Tensor& feature : found.features) {
      batch_bytes += static_cast<int64_t>(feature.nbytes());
    }
    const bool has_ring = phase == Phase::training && may_share_passes_;
    if (has_ring) {
      ring_batches = ring_batches_for(plan, batch_bytes, device);
      ring_bytes = ring_batches * batch_bytes;
      room -= room / kRingDivisor;
    }
    if ((has_ring ? ring_batches == 0 : bytes + batches * batch_bytes > room) ||
        (phase != Phase::training && !kept.contains(Phase::training))) {
      break;
    }
    Kept& own = kept[phase] = {std::move(found)};
    if (!has_ring) {
      bytes += batches * batch_bytes;
      for (const at::Tensor& feature : std::exchange(own.features, {})) {
        own.tables.push_back(at::zeros(
            {batches * order.batch_size, feature.size(1), feature.size(2)}, feature.options()));
      }
      own.row_numbers = at::arange(order.samples, at::TensorOptions(device.id()).dtype(at::kLong));
    }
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
  const Kept* training = this->kept(Phase::training);
  held_bytes_ =
      bytes + (training != nullptr && training->folded ? training->folded->held_bytes() : 0);
  ring_batches_ = ring_batches;
  ring_bytes_ = ring_bytes;
  samples_.clear();
  twin_.reset();
}

bool Trunk::fill(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan,
                 const std::vector<at::Tensor>& state, Lane& lane) {
  for (auto& [phase, own] : kept_) {
    const int64_t rows = plan.at(phase).order.batch_size;
    if (own.tables.empty() || own.batches_done * rows == own.tables.front().size(0)) {
      continue;
    }
    // Until the batch is done, so that one which throws is begun again.
    std::unique_ptr<BatchFeed> feed = std::move(own.feed);
    if (!feed) {
      feed = feed_for_all_jobs(data, plan, phase, /*shuffles=*/false, own.row_numbers.device());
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

std::shared_ptr<SharedPass> Trunk::find_pass(const std::shared_ptr<const PlacedData>& data,
                                             const JobPlan& plan, const Recording::Sources& frozen,
                                             Lane& lane, IdleLanes& others) {
  const std::string order = order_of_batches(plan);
  std::erase_if(passes_, [](const auto& entry) { return entry.second.expired(); });
  if (const auto known = passes_.find(order); known != passes_.end()) {
    return known->second.lock();
  }
  if (!last_ring_ || last_ring_->order != order) {
    last_ring_.reset();  // so that the next can have its memory
    last_ring_ = make_ring(order);
  }
  std::vector<c10::Storage> storages(is_in_features_.size());
  for (size_t place = 0; place < storages.size(); ++place) {
    storages[place] = is_in_features_[place] ? frozen(place) : c10::Storage();
  }
  JobPlan endless = plan;  // since a longer job may join
  endless.phases[static_cast<size_t>(Phase::training)].value().batches =
      std::numeric_limits<int64_t>::max();
  auto pass = std::make_shared<SharedPass>(
      kept_.at(Phase::training), std::move(storages),
      make_feed(data, endless, Phase::training, last_ring_->row_numbers.device()), last_ring_,
      others);
  lane.wait();
  passes_[order] = pass;
  return pass;
}

std::shared_ptr<FeatureRing> Trunk::make_ring(const std::string& order) const {
  auto ring = std::make_shared<FeatureRing>();
  ring->order = order;
  ring->batches.assign(static_cast<size_t>(ring_batches_), FeatureRing::kNoBatch);
  for (const at::Tensor& feature : kept_.at(Phase::training).features) {
    ring->tables.push_back(at::empty(
        {ring_batches_ * feature.size(0), feature.size(1), feature.size(2)}, feature.options()));
  }
  const at::Tensor& table = ring->tables.front();
  ring->row_numbers = at::arange(table.size(0), table.options().dtype(at::kLong));
  return ring;
}

const Trunk::Kept* Trunk::kept(Phase phase) const {
  const auto found = kept_.find(phase);
  return found != kept_.end() ? &found->second : nullptr;
}

std::string digest_of(const at::Tensor& tensor) {
  // In pieces, since fresh memory for all of a large tensor takes longer than the hash.
  constexpr int64_t kPieceElements = int64_t{1} << 19;
  const at::Tensor room =
      at::empty({std::min(tensor.numel(), kPieceElements)}, at::dtype(tensor.scalar_type()));
  uint64_t hash = 0;
  for (const at::Tensor& piece : tensor.detach().flatten().split(kPieceElements)) {
    room.narrow(0, 0, piece.numel()).copy_(piece);
    const std::string_view bytes(static_cast<const char*>(room.const_data_ptr()), piece.nbytes());
    hash = kernels::mix(hash, std::hash<std::string_view>()(bytes));
  }
  return c10::str(hash, tensor.scalar_type(), tensor.sizes(), tensor.strides(),
                  tensor.storage_offset());
}

}  // namespace packrun::worker
