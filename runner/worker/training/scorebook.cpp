#include "runner/worker/training/scorebook.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace packrun::worker {

Scorebook::Scorebook(LoadedJob& job, Stepper& stepper, Lane& lane)
    : job_(&job), stepper_(&stepper), lane_(&lane) {
  if (job.plan.saved_weights == SavedWeights::best) {
    for (const auto& [name, tensor] : job.model.saved_state()) {
      best_weights_.add(name, tensor.detach().clone());
    }
    best_loss_ = at::full({}, std::numeric_limits<double>::infinity(), stepper.sums().options());
  }
}

void Scorebook::queue_reading(const Milestone& milestone) {
  const at::Tensor sums = copy_to_host(stepper_->sums());
  at::Tensor tally;
  if (milestone.validated) {
    tally = close_grader(Phase::validation);
    close_validation();
  } else if (milestone.scored) {
    tally = close_grader(Phase::scoring);
  }
  close_epoch(milestone);
  copies_.push_back({lane_->mark(), milestone, sums, tally});
}

void Scorebook::begin_reading(const Milestone& milestone, bool is_judged) {
  // A copy to the host on this lane would let the validation fill the GPU ahead of the next step.
  close_epoch(milestone);
  copies_.push_back({.milestone = milestone, .is_aside = true, .is_judged = is_judged});
}

void Scorebook::finish_reading(Lane& other, const at::Tensor& sums) {
  Copy& copy = *std::find_if(copies_.rbegin(), copies_.rend(),
                             [](const Copy& each) { return each.is_aside; });
  copy.tensors = copy_to_host(sums);
  copy.validation_sums = copy_to_host(stepper_->sums(Phase::validation));
  copy.tally = close_grader(Phase::validation);
  close_validation();
  copy.other_lane = &other;
  copy.other_mark = other.mark();
}

void Scorebook::drop_readings() {
  copies_.clear();
  go_on();
}

void Scorebook::close_epoch(const Milestone& milestone) {
  if (milestone.ends_epoch) {
    stepper_->sums(Phase::training).zero_();
  }
}

void Scorebook::close_validation() {
  keep_if_best();
  stepper_->sums(Phase::validation).zero_();
}

at::Tensor Scorebook::close_grader(Phase phase) const {
  const Grader* grader = stepper_->grader(phase);
  return grader != nullptr ? grader->close() : at::Tensor();
}

bool Scorebook::has_arrived(const Copy& copy) const {
  return lane_->has_reached(copy.mark) &&
         (!copy.is_aside ||
          (copy.other_lane != nullptr && copy.other_lane->has_reached(copy.other_mark)));
}

void Scorebook::queue_predictions(const sdk::Tensors& outputs) {
  sdk::Tensors copied;
  for (const auto& [name, tensor] : outputs) {
    // A number for the whole batch, such as a loss, is no prediction.
    if (tensor.defined() && tensor.dim() > 0) {
      copied.add(name, copy_to_host(tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor));
    }
  }
  copies_.push_back({lane_->mark(), std::nullopt, std::move(copied)});
}

std::vector<HistoryPoint> Scorebook::collect() {
  for (; !copies_.empty() && !awaits_judgement_ && has_arrived(copies_.front());
       copies_.pop_front()) {
    const Copy& copy = copies_.front();
    const std::optional<Milestone>& milestone = copy.milestone;
    const sdk::Tensors& tensors = copy.tensors;
    awaits_judgement_ = copy.is_judged;
    if (diverged_) {
      continue;
    }
    if (copy.is_aside) {
      tensors.first()[static_cast<int64_t>(Phase::validation)].copy_(copy.validation_sums);
    }
    if (!milestone) {
      for (const auto& [name, tensor] : stepper_->objective().in_target_units(tensors)) {
        // Out of pinned memory, which is scarce.
        predictions_[name].push_back(at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor));
      }
    } else if (Metrics metrics = read(*milestone, tensors.first(), copy.tally);
               !milestone->scored) {
      history_.push_back({milestone->epoch, milestone->step, std::move(metrics)});
    }
  }
  return {history_.begin() + std::exchange(collected_points_, std::ssize(history_)),
          history_.end()};
}

void Scorebook::add_to(Snapshot& snapshot) const {
  for (const auto& [name, tensor] : best_weights_) {
    snapshot.live.add("best." + name, tensor);
  }
  if (best_loss_.defined()) {
    snapshot.live.add("best_loss", best_loss_);
  }
  snapshot.bookmark.reported_steps = steps_done_;
  snapshot.bookmark.metrics = metrics_;
  snapshot.bookmark.history = history_;
  snapshot.predictions = predictions_;
}

void Scorebook::resume(Snapshot snapshot) {
  steps_done_ = snapshot.bookmark.reported_steps;
  metrics_ = std::move(snapshot.bookmark.metrics);
  history_ = std::move(snapshot.bookmark.history);
  predictions_ = std::move(snapshot.predictions);
}

sdk::Tensors Scorebook::weights_to_save() const {
  if (job_->plan.saved_weights != SavedWeights::last) {
    return best_weights_;
  }
  // Steps were queued past the one that diverged, and how many is a matter of timing.
  return diverged_ ? sdk::Tensors() : job_->model.saved_state();
}

void Scorebook::keep_if_best() {
  if (best_weights_.empty()) {
    return;
  }
  const at::NoGradGuard no_gradients;
  const at::Tensor loss = stepper_->sums(Phase::validation)[0];
  const at::Tensor is_best = loss.lt(best_loss_);
  at::where_out(best_loss_, is_best, loss, best_loss_);
  auto kept = best_weights_.begin();
  for (const sdk::NamedTensor& current : job_->model.saved_state()) {
    at::Tensor best = (kept++)->tensor;
    at::where_out(best, is_best, current.tensor, best);
  }
}

Metrics Scorebook::read(const Milestone& milestone, const at::Tensor& sums,
                        const at::Tensor& tally) {
  Metrics metrics;
  const auto add = [&](Phase phase, int64_t samples) {
    const double* row =
        sums.const_data_ptr<double>() + static_cast<int64_t>(phase) * Objective::kSumCount;
    stepper_->objective().report(row, samples, job_->plan.at(phase).split, metrics);
    diverged_ = diverged_ || !std::isfinite(row[0]);
  };
  if (milestone.trained_samples > 0) {
    add(Phase::training, milestone.trained_samples);
  }
  if (milestone.validated || milestone.scored) {
    const Phase phase = milestone.scored ? Phase::scoring : Phase::validation;
    add(phase, job_->plan.at(phase).order.samples);
    if (tally.defined()) {
      stepper_->grader(phase)->report(tally, metrics);
    }
  }
  steps_done_ = milestone.step;
  if (milestone.validated && !best_weights_.empty()) {
    const double loss = metrics.at("val_loss");
    if (double& best =
            metrics_.try_emplace("val_best_loss", std::numeric_limits<double>::infinity())
                .first->second;
        loss < best) {
      best = loss;
      metrics_["val_best_step"] = static_cast<double>(milestone.step);
    }
  }
  for (const auto& [name, value] : metrics) {
    metrics_[name] = value;
  }
  return metrics;
}

}  // namespace packrun::worker
