#include "runner/worker/trunk/study.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "runner/protocol/worker_activity.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/state/shared_memory.h"
#include "runner/worker/trunk/recorder.h"
#include "runner/worker/trunk/skipping_pass.h"

namespace packrun::worker {
namespace {

// Below this share of the forward pass, reading the features costs about what it saves.
constexpr double kLeastSkippedShare = 0.25;
// Of a tensor's norm. Another size of batch may take other kernels, and cuDNN's round to TF32.
constexpr double kFloatRounding = 1e-4;
constexpr double kKernelsRounding = 2e-3;
constexpr double kLowPrecisionRounding = 2e-2;

bool are_within(double share, const at::Tensor& one, const at::Tensor& other) {
  if (one.sizes() != other.sizes() || one.scalar_type() != other.scalar_type()) {
    return false;
  }
  if (!one.is_floating_point()) {
    return one.equal(other);
  }
  constexpr double kLargest = 1e38;  // masks hold infinities
  const auto finite = [&](const at::Tensor& tensor) {
    return tensor.detach().to(at::kCPU, at::kDouble).nan_to_num(0, kLargest, -kLargest);
  };
  const at::Tensor wanted = finite(other);
  return finite(one).sub(wanted).norm().item<double>() <= share * wanted.norm().item<double>();
}

sdk::Tensors each_field(const sdk::Tensors& batch,
                        const std::function<at::Tensor(const sdk::NamedTensor&)>& make) {
  sdk::Tensors made;
  for (const sdk::NamedTensor& field : batch) {
    made.add(field.name, make(field).clone(at::MemoryFormat::Contiguous));
  }
  return made;
}

sdk::Tensors first_rows(const sdk::Tensors& batch, int64_t rows) {
  return each_field(batch, [&](const auto& field) { return field.tensor.narrow(0, 0, rows); });
}

/// The operators that give the features, with their real numbers. Sizes are left out, and so are
/// copies, which a batch of one often does not need.
std::string arithmetic_of(const Recording& recording) {
  std::string text;
  for (const Recording::Call& call : recording.calls) {
    if (recording.values[call.values.front()].is_of_trunk() &&
        call.op.schema().name() != "aten::clone") {
      text += call.op.schema().name();
      auto declared = call.op.schema().arguments().begin();
      for (const c10::IValue& argument : call.arguments) {
        if (argument.isDouble() || declared->type()->kind() == c10::TypeKind::NumberType) {
          text += c10::str(argument, ";");
        } else if (argument.isTensor() &&
                   argument.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
          text += c10::str(c10::IValue(argument.toTensor().item()), ";");
        }
        ++declared;
      }
    }
  }
  return text;
}

/// `hang_timeout` is for one pass, and a study takes many.
void show_progress() {
  ++own_activity().driver.changes;
}

/// False if `trial` throws. Lack of memory says nothing of the model.
bool passes(const std::function<bool()>& trial) {
  try {
    return trial();
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) {
      throw;
    }
    return false;
  }
}

class TrunkStudy {
 public:
  TrunkStudy(PluginModel& twin, const TriedForward& forward, Precision precision, Lane& lane)
      : twin_(twin),
        forward_(forward),
        is_low_precision_(precision != Precision::fp32),
        lane_(lane),
        state_(twin.whole_state()),
        parameters_(twin.parameters()) {}

  TrunkFindings run(const std::map<Phase, StudiedPhase>& phases) {
    find_candidates(phases.begin()->second.batch.first().device());
    std::map<Phase, Trial> trials;
    for (std::vector<bool> before; before != is_frozen_;) {
      before = is_frozen_;
      for (const auto& [phase, tried] : phases) {
        trials[phase] = record(phase, tried.batch);
      }
    }
    move_frozen_tensors();
    TrunkFindings findings{is_frozen_};
    for (const auto& [phase, tried] : phases) {
      Trial& trial = trials.at(phase);
      PhaseFindings found;
      if (passes(
              [&, of = phase, &of_phase = tried] { return examine(of, of_phase, trial, found); })) {
        findings.phases[phase] = std::move(found);
      } else if (!gives(trial.outputs, call(phase, first_rows(tried.batch, trial.rows)))) {
        return {};
      }
    }
    return findings.is_frozen == is_frozen_ ? findings : TrunkFindings();
  }

 private:
  struct Trial {
    int64_t rows = 0;
    Recording recording;
    sdk::Tensors outputs;
    bool is_worth_it = false;
  };

  void find_candidates(at::Device device) {
    std::set<const void*> trained;
    for (const at::Tensor& tensor : state_) {
      if (tensor.has_storage() && !is_plain(tensor)) {
        trained.insert(tensor.storage().unsafeGetStorageImpl());
      }
      if (std::ranges::none_of(parameters_,
                               [&](const auto& each) { return each.tensor.is_same(tensor); })) {
        first_buffers_.emplace_back(tensor, tensor.detach().clone());
      }
    }
    for (const at::Tensor& tensor : state_) {
      is_frozen_.push_back(is_plain(tensor) && tensor.device() == device &&
                           !trained.contains(tensor.storage().unsafeGetStorageImpl()));
    }
  }

  void for_each_frozen(const std::function<void(const at::Tensor&)>& visit) const {
    for (size_t place = 0; place < state_.size(); ++place) {
      if (is_frozen_[place]) {
        visit(state_[place]);
      }
    }
  }

  /// Each trial starts from the same state.
  void rewind(Phase phase) const {
    show_progress();
    for (const auto& [buffer, first] : first_buffers_) {
      copy_if_writable(buffer, first);
    }
    twin_.set_training(phase == Phase::training);  // which switches to its Python's generators
    lane_.seed(0);
  }

  sdk::Tensors call(Phase phase, const sdk::Tensors& batch) const {
    rewind(phase);
    return forward_(phase, batch, {});
  }

  at::Tensor frozen_checksums() const {
    std::vector<at::Tensor> sums;
    for_each_frozen([&](const at::Tensor& tensor) { sums.push_back(checksum(tensor)); });
    return sums.empty() ? at::Tensor() : at::stack(sums);
  }

  /// It throws if anything but an operator touches a frozen tensor.
  Trial record(Phase phase, const sdk::Tensors& samples) {
    rewind(phase);
    const at::Tensor checksums = frozen_checksums();
    const ValuesInMemory frozen = frozen_values(state_, is_frozen_);
    Trial trial{samples.first().size(0)};
    const sdk::Tensors batch = first_rows(samples, trial.rows);
    Recorder recorder(frozen, state_.size(), batch);
    bool has_branches = false;
    const auto refuse = [](bool refuses) {
      return [refuses](const at::Tensor& tensor) { refuse_pointers(tensor.storage(), refuses); };
    };
    {
      for_each_frozen(refuse(true));
      const auto allow = c10::make_scope_exit([&] { for_each_frozen(refuse(false)); });
      const OperatorScope scope([&](const OperatorCall& each) {
        std::vector<at::Tensor> lent;
        each.for_each_tensor([&](const at::Tensor& tensor, bool /*is_written*/) {
          if (frozen.find(tensor)) {
            lent.push_back(tensor);
          }
        });
        std::ranges::for_each(lent, refuse(false));
        recorder.handle(each);
        std::ranges::for_each(lent, refuse(true));
      });
      trial.outputs = forward_(phase, batch, [&](int64_t /*index*/) { has_branches = true; });
    }
    trial.recording = recorder.finish();
    // One stream could read a feature that another has yet to gather.
    trial.is_worth_it = !has_branches && !trial.recording.features.empty() &&
                        recorder.skipped_share() >= kLeastSkippedShare;
    trial.outputs = each_output(trial.outputs);
    TORCH_CHECK(
        !recorder.written().empty() || !checksums.defined() || checksums.equal(frozen_checksums()),
        "a frozen tensor was written through a pointer");
    for (size_t place = 0; place < state_.size(); ++place) {
      is_frozen_[place] =
          is_frozen_[place] && !recorder.written().contains(frozen.find(state_[place]).value());
    }
    return trial;
  }

  /// Without what autograd keeps for them.
  static sdk::Tensors each_output(const sdk::Tensors& outputs) {
    sdk::Tensors kept;
    for (const auto& [name, tensor] : outputs) {
      if (tensor.defined()) {
        kept.add(name, tensor.detach().clone());
      }
    }
    return kept;
  }

  /// A model that has kept a pointer to one of them then reads zeros.
  void move_frozen_tensors() {
    for (const auto& [place, storage] : frozen_values(state_, is_frozen_).living()) {
      const at::DataPtr& old =
          old_memory_.emplace_back(storage.set_data_ptr(pointer_to(copy_of(storage))));
      const c10::Storage left(c10::Storage::use_byte_size_t(), storage.nbytes(),
                              {old.get(), old.device()});
      view_of(left, {{static_cast<int64_t>(left.nbytes())}, {1}, 0, at::kByte}).zero_();
    }
  }

  bool is_near(const at::Tensor& one, const at::Tensor& other,
               double share = kFloatRounding) const {
    const bool is_low = is_low_precision_ || one.element_size() < 4;
    return are_within(is_low ? kLowPrecisionRounding : share, one, other);
  }

  bool gives(const sdk::Tensors& wanted, const sdk::Tensors& outputs) const {
    return std::ranges::equal(
        wanted, each_output(outputs),
        [&](const auto& one, const auto& other) { return is_near(one.tensor, other.tensor); });
  }

  Recording::Sources sources_for(const sdk::Tensors& batch) const {
    return [this, batch](size_t value) {
      return value < state_.size()
                 ? state_[value].storage()
                 : copy_of(
                       batch.begin()[static_cast<int64_t>(value - state_.size())].tensor.storage());
    };
  }

  /// Whether the phase's features can be kept. It then fills in `found`.
  bool examine(Phase phase, const StudiedPhase& tried, Trial& trial, PhaseFindings& found) {
    if (tried.other_batch.empty() || !trial.is_worth_it ||
        !find_samples(trial.recording, tried, found.features)) {
      return false;
    }
    // Python cannot be handed a placeholder.
    found.are_fields_read_later = twin_.has_loss() || twin_.python() != nullptr || !passes([&] {
                                    return skips(phase, trial, tried.batch, found.features, false);
                                  });
    if (found.are_fields_read_later && !skips(phase, trial, tried.batch, found.features, true)) {
      return false;
    }
    if (tried.last_rows != trial.rows) {
      Trial last = record(phase, first_rows(tried.batch, tried.last_rows));
      if (passes([&] { return fits_last_batch(phase, tried, trial.recording, last, found); })) {
        found.recordings[last.rows] = std::move(last.recording);
      }
    }
    if (tried.runs_trunk_often && !passes([&] { return folds(trial, tried.batch, found); })) {
      found.folded.reset();
    }
    found.recordings[trial.rows] = std::move(trial.recording);
    return true;
  }

  /// Whether the folded trunk gives the same features, and repeats to the bit.
  bool folds(const Trial& trial, const sdk::Tensors& samples, PhaseFindings& found) const {
    show_progress();
    const Recording::Sources sources = sources_for(first_rows(samples, trial.rows));
    const FoldedRecording& folded = found.folded.emplace(trial.recording, sources);
    const std::vector<at::Tensor> features = folded.compute_features(sources);
    return std::ranges::equal(features, folded.compute_features(sources), &at::Tensor::equal) &&
           std::ranges::equal(features, found.features, [&](const auto& own, const auto& wanted) {
             return is_near(own, wanted, kKernelsRounding);
           });
  }

  /// Finds where each sample lies in each feature, and shows that it depends neither on the other
  /// samples, to the bit, nor on its row.
  bool find_samples(Recording& recording, const StudiedPhase& tried,
                    std::vector<at::Tensor>& features) const {
    const int64_t rows = recording.rows;
    const int64_t half = rows / 2;
    const auto compute = [&](const std::function<at::Tensor(at::Tensor, at::Tensor)>& combine) {
      const sdk::Tensors batch = each_field(tried.batch, [&](const sdk::NamedTensor& field) {
        // In a split of one batch, the other batch has the same samples.
        return combine(field.tensor, tried.other_batch[field.name].roll(1, 0));
      });
      show_progress();
      return recording.compute(recording.feature_operands(), sources_for(batch));
    };
    const auto join = [&](const at::Tensor& front, const at::Tensor& back) {
      return at::cat({front.slice(0, 0, half), back.slice(0, half)});
    };
    const auto whole = compute([](const auto& own, const auto& /*other*/) { return own; });
    const auto fronts = compute(join);
    const auto backs =
        compute([&](const auto& own, const auto& other) { return join(other, own); });
    const auto rolled =
        compute([](const auto& own, const auto& /*other*/) { return own.roll(1, 0); });

    for (size_t index = 0; index < whole.size(); ++index) {
      Recording::Feature& feature = recording.features[index];
      const auto by_sample = [&](const std::vector<at::Tensor>& results) {
        return feature.by_sample(results[index], rows);
      };
      const auto is_right = [&](int64_t outer) {
        feature.outer = outer;
        return are_within(0, join(by_sample(fronts), by_sample(backs)), by_sample(whole)) &&
               is_near(by_sample(rolled), by_sample(whole).roll(1, 0));
      };
      // A feature that is the same for all these samples would pass with any layout.
      if (whole[index].numel() == 0 ||
          (whole[index].equal(fronts[index]) && whole[index].equal(backs[index])) ||
          std::ranges::none_of(Recording::Feature::possible_outers(whole[index], rows), is_right)) {
        return false;
      }
      features.push_back(by_sample(whole).clone(at::MemoryFormat::Contiguous));
    }
    return true;
  }

  /// Whether the model gives the same with the features, and runs none of the trunk.
  bool skips(Phase phase, const Trial& trial, const sdk::Tensors& samples,
             const std::vector<at::Tensor>& features, bool are_fields_read_later) const {
    rewind(phase);
    sdk::Tensors batch = first_rows(samples, trial.rows);
    const ValuesInMemory frozen = frozen_values(state_, is_frozen_);
    SkippingPass pass(
        trial.recording, frozen, sources_for(first_rows(samples, trial.rows)),
        [&](size_t index) { return features[index].clone(at::MemoryFormat::Contiguous); },
        batch.first().device());
    sdk::Tensors outputs;
    {
      const OperatorScope scope([&](const OperatorCall& each) { pass.handle(each); });
      outputs = pass.forward(batch, are_fields_read_later,
                             [&](const sdk::Tensors& given) { return forward_(phase, given, {}); });
    }
    if (!are_fields_read_later) {
      const at::NoGradGuard no_gradients;
      twin_.metrics(outputs, batch);
    }
    return !pass.has_departed() && gives(trial.outputs, outputs);
  }

  /// Whether a shorter batch has the first rows of the same features.
  bool fits_last_batch(Phase phase, const StudiedPhase& tried, const Recording& usual, Trial& last,
                       const PhaseFindings& found) const {
    Recording& recording = last.recording;
    if (recording.features.size() != usual.features.size() ||
        arithmetic_of(recording) != arithmetic_of(usual)) {
      return false;
    }
    for (size_t index = 0; index < usual.features.size(); ++index) {
      recording.features[index].outer = usual.features[index].outer;
    }
    const std::vector<at::Tensor> features =
        recording.compute_features(sources_for(first_rows(tried.batch, last.rows)));
    return std::ranges::equal(features, found.features,
                              [&](const at::Tensor& own, const at::Tensor& kept) {
                                return is_near(own, kept.narrow(0, 0, last.rows), kKernelsRounding);
                              }) &&
           skips(phase, last, tried.batch, features, found.are_fields_read_later);
  }

  PluginModel& twin_;
  const TriedForward& forward_;
  bool is_low_precision_;
  Lane& lane_;
  std::vector<at::Tensor> state_;
  sdk::Tensors parameters_;
  std::vector<bool> is_frozen_;
  std::vector<std::pair<at::Tensor, at::Tensor>> first_buffers_;
  std::vector<at::DataPtr> old_memory_;
};

}  // namespace

TrunkFindings study_trunk(PluginModel& twin, const TriedForward& forward,
                          const std::map<Phase, StudiedPhase>& phases, Precision precision,
                          Lane& lane) {
  TrunkStudy study(twin, forward, precision, lane);
  const auto put_back =
      c10::make_scope_exit([state = cpu_generator_state()] { set_cpu_generator_state(state); });
  TrunkFindings findings;
  try {
    passes([&] {
      findings = study.run(phases);
      return true;
    });
  } catch (const std::exception&) {
    lane.wait();
    throw;
  }
  lane.wait();  // before the twin's old memory, which is another stream's, is freed
  return findings;
}

ValuesInMemory frozen_values(const std::vector<at::Tensor>& state,
                             const std::vector<bool>& is_frozen) {
  ValuesInMemory frozen;
  for (size_t place = 0; place < is_frozen.size(); ++place) {
    if (is_frozen[place]) {
      frozen.set(state[place], place);
    }
  }
  return frozen;
}

}  // namespace packrun::worker
