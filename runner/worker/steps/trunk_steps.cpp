#include "runner/worker/steps/trunk_steps.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <iostream>

#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {

TrunkSteps::TrunkSteps(LoadedJob& job, const Device& device)
    : AutogradSteps(job, device.id()),
      device_(&device),
      trunk_(job.trunk.get()),
      state_(job.model.whole_state()) {}

TrunkSteps::~TrunkSteps() {
  if (shared_pass_) {
    shared_pass_->forget(*lane_);
    std::cerr << c10::str("other jobs had run its trunk on ", supplied_batches_ - missing_batches_,
                          " of ", supplied_batches_, " batches\n");
    if (const auto& folded = trunk_->kept(Phase::training)->folded; !folded) {
      std::cerr << "its trunk was not folded, since a trial failed or gave other features\n";
    } else if (folded->folded_norms() > 0) {
      std::cerr << c10::str("batch norms folded into convolutions: ", folded->folded_norms(), "\n");
    }
  }
}

Steps::Readiness TrunkSteps::get_ready(Lane& lane, bool is_probe) {
  lane.enter();
  apply(job().plan.arithmetic);
  if (const PluginModel* model = trunk_->twin()) {
    trunk_->read_samples(job().data, job().plan, lane, device_->id());
    // The twin may draw from the generator that the loader builds models with.
    const std::unique_lock alone(capture_check_mutex(), std::try_to_lock);
    if (!alone) {
      return Readiness::waiting;
    }
    LoadedJob twin{job().data, job().plan, *model};
    AutogradSteps steps(twin, device_->id());
    trunk_->study(std::bind_front(&AutogradSteps::try_forward, &steps), job().plan, lane, *device_);
    return Readiness::working;
  }
  if (!is_probe && trunk_->fill(job().data, job().plan, state_, lane)) {
    return Readiness::working;
  }
  frozen_ = frozen_values(state_, trunk_->is_frozen());
  places_to_share_ = places_to_share();
  if (trunk_->shares_passes()) {
    shared_method_ =
        c10::str(kSharedPassMethod, job().plan.is_channels_last ? ", channels-last" : "",
                 trunk_->kept(Phase::training)->folded ? ", folded" : "");
  }
  return Readiness::ready;
}

void TrunkSteps::settle(Lane& lane, IdleLanes& others) {
  lane.enter();
  std::vector<std::string> digests = trunk_->digests();
  for (size_t place = 0; was_resumed_ && place < state_.size(); ++place) {
    if (const std::optional<size_t> value = frozen_.find(state_[place])) {
      digests[place] = digest_of(state_[place]);
      is_stale_ = is_stale_ ||
                  (trunk_->is_in_features()[*value] && digests[place] != trunk_->digests()[place]);
    }
  }
  lane.wait();
  for (const size_t place : places_to_share_) {
    shared_[place] = trunk_->memory().share(digests[place], state_[place]);
  }
  if (!trunk_->shares_passes() || is_stale_) {
    return;
  }
  // The job may yet write its own tensors. On the CPU no other uses the pass, and it would stop.
  const auto lasting = [&](size_t place) {
    const c10::Storage& own = state_[place].storage();
    return shared_.contains(place)  ? *shared_.at(place)
           : device_->id().is_cpu() ? own
                                    : copy_of(own);
  };
  lane_ = &lane;
  shared_pass_ = trunk_->find_pass(job().data, job().plan, lasting, lane, others);
}

Sharing TrunkSteps::sharing() const {
  const auto key_of = [](const void* held) {
    return kernels::mix(reinterpret_cast<uintptr_t>(held), 0);
  };
  SharedBytes weights;
  for (const auto& [place, copy] : shared_) {
    if (is_shared(state_[place])) {
      weights.key += key_of(copy.get());
      weights.bytes += static_cast<int64_t>(copy->nbytes());
    }
  }
  weights.bytes += job().plan.compiles ? weights.bytes / 2 : 0;  // as in add_memory()
  Sharing sharing{{weights, {key_of(trunk_), trunk_->held_bytes() - trunk_->ring_bytes()}}};
  if (shared_pass_) {
    sharing.memory.push_back({key_of(shared_pass_.get()), trunk_->ring_bytes()});
    sharing.has_pass = !is_stale_;
  }
  return sharing;
}

void TrunkSteps::stage(const Upcoming& next, Lane& lane) {
  AutogradSteps::stage(next, lane);
  if (shared_pass_ && tables_for(next.segment) == &shared_pass_->ring()) {
    apply(job().plan.arithmetic);
    missing_batches_ += shared_pass_->supply(next, lane);
    supplied_batches_ += next.segment.batches;
  }
}

const FeatureTables* TrunkSteps::tables_for(const Segment& segment) const {
  const Trunk::Kept* kept = trunk_->kept(segment.phase);
  if (is_stale_ || kept == nullptr || !kept->recordings.contains(segment.rows)) {
    return nullptr;
  }
  if (!kept->tables.empty()) {
    return kept;
  }
  return shared_pass_ ? &shared_pass_->ring() : nullptr;
}

std::set<size_t> TrunkSteps::places_to_share() const {
  std::set<size_t> places;
  int64_t bytes = 0;
  for (const sdk::NamedTensor& parameter : job().model.parameters()) {
    const at::Tensor& tensor = parameter.tensor;
    const std::optional<size_t> place = frozen_.find(tensor);
    if (place && state_[*place].is_same(tensor) && tensor.numel() > 0 &&
        tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes() &&
        places.insert(*place).second) {
      bytes += static_cast<int64_t>(tensor.nbytes());
    }
  }
  // Python's average changes places with every tensor, between steps.
  const bool swaps = job().model.has_python_optimizer() && job().plan.update.average_share > 0;
  const bool is_gpu = device_->memory_bytes() > 0;
  return is_gpu && !swaps && bytes >= kLeastSharedBytes ? places : std::set<size_t>();
}

StepTraits TrunkSteps::traits() const {
  StepTraits traits = AutogradSteps::traits();
  if (trunk_->shares_passes()) {
    traits.method = shared_method_;
  } else if (trunk_->kept(Phase::training) != nullptr) {
    traits.method = kFeaturesMethod;
  }
  return traits;
}

sdk::Tensors TrunkSteps::run(const Segment& segment, Lane& lane) {
  running_ = {segment, &lane};
  const auto forget = c10::make_scope_exit([&] { running_ = {}; });
  std::optional<OperatorScope> scope;
  if (!places_to_share_.empty() || trunk_->kept(Phase::training) != nullptr) {
    scope.emplace([this](const OperatorCall& call) {
      if (call.op().schema().is_mutable() || call.takes_statistics()) {
        call.for_each_tensor([&](const at::Tensor& tensor, bool is_written) {
          if (is_written) {
            before_write(tensor);
          }
        });
      }
      if (running_.pass != nullptr) {
        running_.pass->handle(call);
      } else {
        call.run();
      }
    });
  }
  sdk::Tensors outputs = AutogradSteps::run(segment, lane);
  if (running_.has_written && python() != nullptr && python()->has_captured()) {
    throw CaptureError("its step has begun to change a frozen tensor, which its graphs rely on");
  }
  return outputs;
}

void TrunkSteps::before_write(const at::Tensor& tensor) {
  const std::optional<size_t> place = frozen_.find(tensor);
  if (!place) {
    return;
  }
  if (trunk_->is_in_features()[*place] && !std::exchange(is_stale_, true)) {
    running_.has_written = true;
    if (running_.pass != nullptr) {
      running_.pass->finish();  // with the values from before the write
    }
  }
  running_.has_written = running_.has_written || is_shared(tensor);
  stop_sharing(tensor);
}

std::vector<sdk::Tensors> TrunkSteps::gather(const Segment& segment, Lane& lane) {
  const FeatureTables* tables = running_.tables = tables_for(segment);
  if (tables == nullptr) {
    return AutogradSteps::gather(segment, lane);
  }
  const Trunk::Kept* kept = trunk_->kept(segment.phase);
  const Recording& recording = *(running_.recording = &kept->recordings.at(segment.rows));
  BatchFeed::Fields left_out;
  for (size_t value = recording.first_field; !recording.values[value].call; ++value) {
    left_out[value - recording.first_field] = recording.is_skipped[value];
  }
  running_.samples = at::empty({segment.batches, segment.rows}, tables->row_numbers.options());
  kernels::SampleOrder order = job().plan.at(segment.phase).order;
  if (tables != kept) {
    order = {tables->row_numbers.numel(), order.batch_size};  // round and round the ring
  }
  kernels::Gather numbers{.order = order,
                          .first_batch = feed(segment.phase).position(),
                          .batches = segment.batches,
                          .rows = static_cast<int>(segment.rows),
                          .field_count = 1};
  numbers.fields[0] = {tables->row_numbers.const_data_ptr(), running_.samples.data_ptr(),
                       kernels::Storage::integers, 1, segment.rows};
  lane.kernels().run(numbers);
  return feed(segment.phase).gather(lane.kernels(), segment.batches, segment.rows, left_out);
}

sdk::Tensors TrunkSteps::forward(sdk::Tensors& batch, int offset, const OnBranch& on_branch) {
  if (running_.recording == nullptr) {
    return AutogradSteps::forward(batch, offset, on_branch);
  }
  const Segment& segment = running_.segment;
  const Trunk::Kept& kept = *trunk_->kept(segment.phase);
  const auto sources = [&](size_t value) {
    return value < state_.size() ? state_[value].storage()
                                 : feed(segment.phase)
                                       .gather_field(running_.lane->kernels(),
                                                     value - state_.size(), offset, segment.rows)
                                       .storage();
  };
  SkippingPass pass(
      *running_.recording, frozen_, sources,
      [&](size_t index) {
        return running_.tables->tables[index].index_select(0, running_.samples[offset]);
      },
      device_->id());
  running_.pass = &pass;
  const auto forget = c10::make_scope_exit([&] { running_.pass = nullptr; });
  return pass.forward(batch, kept.are_fields_read_later, [&](sdk::Tensors given) {
    if (is_stale_) {
      pass.finish();
    }
    return AutogradSteps::forward(given, offset, [&](int64_t index) {
      pass.finish();
      on_branch(index);
    });
  });
}

void TrunkSteps::rewind() {
  AutogradSteps::rewind();
  is_stale_ = false;  // the capture check has put the first values back
}

void TrunkSteps::resume(const CheckpointHeader& header) {
  AutogradSteps::resume(header);
  was_resumed_ = true;
}

}  // namespace packrun::worker
