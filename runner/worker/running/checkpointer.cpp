#include "runner/worker/running/checkpointer.h"

#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "runner/support/files.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/python_turn.h"

namespace packrun::worker {
namespace {

// A larger state goes through pageable memory, since pinned memory is slow to get and is kept.
constexpr int64_t kMostPinnedBytes = int64_t{256} << 20;
constexpr int64_t kReplayedBatches = 4;
constexpr double kReplayedSeconds = 1;  // so that slow steps do not delay a stop for long
// Kernels that are not deterministic, or those of another CPU, agree this well over a few steps.
constexpr double kReplayTolerance = 1e-3;
constexpr double kMovedReplayTolerance = 0.05;  // another device may also round to tf32 or bf16
// Raise it when one of packrun's kernels for a GPU, compiled or not, rounds or draws in another
// way.
constexpr int kGpuKernelsVersion = 1;

sdk::Tensors copies_of(const sdk::Tensors& tensors, bool only_queued) {
  sdk::Tensors copies;
  for (const auto& [name, tensor] : tensors) {
    copies.add(name,
               tensor.detach().to(at::kCPU, tensor.scalar_type(), only_queued, /*copy=*/true));
  }
  return copies;
}

/// CPUs of one name round alike.
std::string processor_name() {
  return processor_line().substr(processor_line().find(':') + 1);
}

/// Leaves out validation, which would not show what training does.
int64_t batches_at(const Timeline::Position& position) {
  return position.done[static_cast<size_t>(Phase::training)] +
         position.done[static_cast<size_t>(Phase::scoring)];
}

bool nearly_equal(double one, double other, double margin) {
  return std::isfinite(one) ? std::abs(one - other) <= margin : !std::isfinite(other);
}

/// Empty if the job goes on just as it ran.
std::string describe_change(const CheckpointHeader& saved, const CheckpointHeader& fresh) {
  const auto way = [](const CheckpointHeader& header) {
    return c10::str(header.method(), header.method().empty() ? "on " : " on ", header.device_model);
  };
  if (way(saved) != way(fresh)) {
    return c10::str("its checkpoint was made ", way(saved), ", and it continues ", way(fresh));
  }
  if (saved.gpu_kernels != fresh.gpu_kernels) {
    return "its checkpoint was made with the kernels of another packrun or PyTorch";
  }
  const std::string& processor = saved.witness.processor;
  return processor.empty() || processor == processor_name()
             ? ""
             : c10::str("its checkpoint was made on", processor, ", and it continues on",
                        processor_name());
}

}  // namespace

Checkpointer::Checkpointer(Order order, RunningJob& job, Lane& lane, Shared& shared)
    : order_(std::move(order)),
      job_(&job),
      lane_(&lane),
      shared_(&shared),
      saved_position_(job.position()) {}

Checkpointer::~Checkpointer() {
  if (helper_.valid()) {
    helper_.wait();
  }
  if (stage_ != Stage::idle && stage_ != Stage::verifying) {
    shared_->is_taken = false;
  }
}

Snapshot Checkpointer::snapshot(double seconds) const {
  Snapshot snapshot = job_->snapshot();
  CheckpointHeader& header = snapshot.header;
  header.job_id = order_.job_id;
  header.inputs = order_.inputs;
  header.device_model = shared_->device->gpu_type();
  if (header.device_model != "cpu") {
    header.gpu_kernels = c10::str(TORCH_VERSION, ";", kGpuKernelsVersion);
  }
  header.seconds = seconds;
  header.fraction = job_->fraction_done();
  if (!shared_->has_capture_checks && !shared_->device->id().is_cpu()) {
    header.host_generator = cpu_generator_state();
  }
  return snapshot;
}

std::string Checkpointer::resume(Snapshot saved, bool is_own) {
  CheckpointHeader& header = saved.header;
  const CheckpointHeader fresh = snapshot(0).header;
  saved_position_ = header.position;
  // A CPU and a GPU draw in different ways, so the job's generator starts anew from its seed.
  if (header.generator.size() != fresh.generator.size()) {
    header.generator = fresh.generator;
  }
  has_moved_ = header.device_model != fresh.device_model || header.gpu_kernels != fresh.gpu_kernels;
  // Other methods round in other ways, and whole steps in one launch come in leaps.
  if (!shared_->has_capture_checks && header.method() == fresh.method() &&
      job_->traits().steps_per_launch == 0) {
    expected_ = header.witness;
    generator_at_snapshot_ = header.generator;
  }
  if (!shared_->has_capture_checks && !header.host_generator.empty()) {
    set_cpu_generator_state(header.host_generator);
  }
  std::string change = describe_change(header, fresh);
  job_->resume(std::move(saved));
  saved_fraction_ = is_own ? std::optional(job_->fraction_done()) : std::nullopt;
  if (expected_.batches > 0) {
    at_snapshot_ = replay_check();
    stage_ = Stage::verifying;
  }
  return change;
}

Checkpointer::Event Checkpointer::update(bool is_wanted_now, double seconds) {
  switch (stage_) {
    case Stage::idle:
      return update_idle(is_wanted_now);
    case Stage::verifying:
      return verify();
    case Stage::settling:
      if (job_->is_idle() && !job_->is_over() && (!job_->uses_python() || try_python_turn())) {
        try {
          copy(seconds);
        } catch (const SettingError& error) {
          problem_ = "its state cannot be saved: " + message_of(error);
          return finish(Event::failed);
        }
      }
      break;
    case Stage::copying:
      if (!is_busy()) {
        helper_.get();
        job_->timer().disturb();
        write();
      }
      break;
    case Stage::arriving:
      if (lane_->has_reached(copied_)) {
        write();
      }
      break;
    case Stage::recording:
      record_replay_check();
      break;
    case Stage::writing:
      if (is_busy()) {
        break;
      }
      try {
        helper_.get();
      } catch (const std::exception& error) {
        problem_ = "its state cannot be saved: " + message_of(error);
        return finish(Event::failed);
      }
      saved_position_ = pending_.header.position;
      saved_fraction_ = pending_.header.fraction;
      saved_seconds_ = pending_.header.seconds;
      return finish(Event::saved);
  }
  return Event::none;
}

bool Checkpointer::holds_job() const {
  if (stage_ == Stage::verifying || stage_ == Stage::recording) {
    return batches_at(job_->position()) == expected_.batches && expected_.batches > 0;
  }
  return stage_ == Stage::settling || stage_ == Stage::copying;
}

bool Checkpointer::is_current() const {
  return stage_ == Stage::verifying ||
         (stage_ == Stage::idle && job_->position() == saved_position_);
}

Checkpointer::Event Checkpointer::update_idle(bool is_wanted_now) {
  if ((!is_wanted_now && since_last_.seconds() < order_.interval_seconds) || is_current()) {
    return Event::none;
  }
  if (!order_.obstacle.empty()) {
    problem_ = order_.obstacle;
    order_.interval_seconds = std::numeric_limits<double>::infinity();
    return Event::failed;
  }
  if (!std::exchange(shared_->is_taken, true)) {
    stage_ = Stage::settling;
  }
  return Event::none;
}

Checkpointer::Event Checkpointer::verify() {
  if (!job_->is_idle() || !(holds_job() || job_->is_over())) {
    return Event::none;
  }
  stage_ = Stage::idle;
  return passes_replay_check() ? Event::none : Event::not_repeated;
}

bool Checkpointer::passes_replay_check() const {
  const ReplayCheck found = replay_check();
  const double loss = found.loss - at_snapshot_.loss;
  if (found.batches != expected_.batches) {
    return false;
  }
  if (has_moved_) {
    // Other kernels draw other random numbers, and steps that used any cannot be compared.
    return lane_->generator_state() != generator_at_snapshot_ ||
           nearly_equal(expected_.loss, loss,
                        kMovedReplayTolerance * std::max(1.0, std::abs(expected_.loss)));
  }
  return order_.is_deterministic && found.processor == expected_.processor
             ? found.checksum == expected_.checksum
             : nearly_equal(expected_.loss, loss, kReplayTolerance * std::abs(expected_.loss));
}

void Checkpointer::copy(double seconds) {
  lane_->enter();
  pending_ = snapshot(seconds);
  pending_.python = job_->save_python();
  if (!shared_->has_capture_checks) {
    // The worker has no other job to keep waiting.
    pending_.live = copies_of(pending_.live, false);
    at_snapshot_ = replay_check();
    batches_seen_ = at_snapshot_.batches;
    expected_ = {};
    since_snapshot_ = {};
    stage_ = Stage::recording;
  } else if (bytes_of(pending_.live) <= kMostPinnedBytes) {
    pending_.live = copies_of(pending_.live, true);
    copied_ = lane_->mark();
    stage_ = Stage::arriving;
  } else {
    helper_ = shared_->saver->run([this] {
      run_between_capture_checks(*shared_->device,
                                 [&] { pending_.live = copies_of(pending_.live, false); });
    });
    stage_ = Stage::copying;
  }
}

/// It is recorded straight after a batch, which is where verify() will look for it. Without
/// graphs, each advance() of a job ends with one.
void Checkpointer::record_replay_check() {
  const int64_t batches = batches_at(job_->position());
  if (batches != std::exchange(batches_seen_, batches) &&
      (batches - at_snapshot_.batches >= kReplayedBatches ||
       since_snapshot_.seconds() >= kReplayedSeconds)) {
    expected_.batches = batches;
  }
  if (holds_job() && job_->is_idle() && !job_->is_over()) {
    ReplayCheck& taken = pending_.header.witness = replay_check();
    taken.loss -= at_snapshot_.loss;
    write();
  }
}

void Checkpointer::write() {
  helper_ = shared_->saver->run([this] { save_checkpoint(order_.file, pending_); });
  stage_ = Stage::writing;
}

Checkpointer::Event Checkpointer::finish(Event event) {
  pending_ = {};
  shared_->is_taken = false;
  since_last_ = {};
  stage_ = Stage::idle;
  return event;
}

ReplayCheck Checkpointer::replay_check() const {
  lane_->enter();
  const Snapshot state = job_->snapshot();
  ReplayCheck check{.batches = batches_at(job_->position()),
                    .loss = state.live["sums"].select(1, 0).sum().item<double>(),
                    .processor = shared_->device->id().is_cpu() ? processor_name() : ""};
  const auto add = [&](const at::Tensor& tensor) {
    check.checksum = kernels::mix(check.checksum, checksum(tensor).item<int64_t>());
  };
  for (const sdk::NamedTensor& item : state.live) {
    add(item.tensor);
  }
  for (const auto& output : state.predictions) {
    add(output.second.back());
  }
  return check;
}

}  // namespace packrun::worker
