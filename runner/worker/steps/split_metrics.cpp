#include "runner/worker/steps/split_metrics.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

// The rows of a tally of classes, which has one column.
constexpr int64_t kInTopFive = 0;
constexpr int64_t kSurprise = 1;
constexpr int64_t kF1 = 2;
constexpr int64_t kAuroc = 3;
// Those of a tally of quantities, which has a column for each.
constexpr int64_t kSquares = 0;
constexpr int64_t kDistances = 1;
constexpr int64_t kHasOrigin = 2;
constexpr int64_t kOrigin = 3;
constexpr int64_t kShifts = 4;
constexpr int64_t kShiftSquares = 5;
constexpr int64_t kTallyRows = kShiftSquares + 1;

constexpr int64_t kMostRecordedNumbers = int64_t{1} << 28;
// Sorting takes several times the room of what is sorted.
constexpr int64_t kSortedNumbers = int64_t{1} << 21;

at::Tensor in_order(const at::Tensor& values) {
  return std::get<0>(values.sort());
}

// These follow scikit-learn's definitions. All tensors are float64. On a GPU they only queue work.

/// The mean F1 of the classes that occur among `labels` or `guesses`, which are vectors. A guess
/// may be of a class beyond `classes`.
at::Tensor macro_f1(const at::Tensor& labels, const at::Tensor& guesses, int64_t classes) {
  // By sorting, since bincount waits for the device.
  const at::Tensor wrong = labels.ne(guesses);
  const at::Tensor sorted =
      in_order(at::cat({guesses, labels, labels.masked_fill(wrong, -1)}).view({3, labels.size(0)}));
  const at::Tensor edges = at::arange(classes + 1, labels.options()).repeat({3, 1});
  const at::Tensor counts = at::searchsorted(sorted, edges).diff().to(at::kDouble);
  const at::Tensor mentions = counts[0].add(counts[1]);
  const at::Tensor beyond = sorted[0].clamp_min(classes - 1);
  const at::Tensor classes_beyond = beyond.diff().ne(0).sum().add(beyond[0].ge(classes));
  return counts[2]
      .mul(2)
      .div(mentions.clamp_min(1))
      .sum()
      .div(mentions.gt(0).sum().add(classes_beyond));
}

/// The mean F1 of the columns. Both hold 0 or 1.
at::Tensor macro_f1_of_tags(const at::Tensor& tags, const at::Tensor& guesses) {
  return tags.mul(guesses).sum(0).mul(2).div(tags.add(guesses).sum(0).clamp_min(1)).mean();
}

/// The mean area under the ROC curves of those columns of `scores` that have both positive and
/// negative rows. `truth` is a vector of labels, or holds 0 or 1 for each score.
at::Tensor macro_auroc(const at::Tensor& truth, const at::Tensor& scores) {
  const int64_t rows = scores.size(0);
  const int64_t step = std::max<int64_t>(1, kSortedNumbers / rows);
  std::vector<at::Tensor> areas;
  for (int64_t first = 0; first < scores.size(1); first += step) {
    const int64_t end = std::min(scores.size(1), first + step);
    const at::Tensor curves = scores.slice(1, first, end).t().contiguous();
    const at::Tensor is_positive =
        truth.dim() == 1 ? truth.eq(at::arange(first, end, truth.options()).unsqueeze(1))
                         : truth.slice(1, first, end).t().ne(0);
    const at::Tensor sorted = in_order(curves);
    // The Mann-Whitney statistic, doubled to stay whole. Tied scores share their mean rank.
    const at::Tensor doubled_ranks =
        at::searchsorted(sorted, curves).add_(at::searchsorted(sorted, curves, false, true));
    const at::Tensor positives = is_positive.sum(1);
    const at::Tensor wins = doubled_ranks.mul_(is_positive).sum(1).sub(positives.square());
    areas.push_back(wins.to(at::kDouble).div(positives.mul(positives.neg().add(rows)).mul(2)));
  }
  return at::cat(areas).nanmean();
}

/// How many rows of `logits` have their int64 label among their `k` largest.
at::Tensor count_in_top(const at::Tensor& labels, const at::Tensor& logits, int64_t k) {
  const at::Tensor label = labels.unsqueeze(1);
  const at::Tensor own = logits.gather(1, label);
  // Among equals, the higher class comes first.
  const at::Tensor is_higher = at::arange(logits.size(1), labels.options()).gt(label);
  const at::Tensor is_ahead = logits.ge(own).where(is_higher, logits.gt(own));
  return is_ahead.sum(1).lt(k).sum(at::kDouble);
}

/// A constant target scores 1 if it is met, and else 0.
double r2_of(double squares, double target_squares, double samples) {
  if (samples < 2) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return target_squares > 0 ? 1 - squares / target_squares : squares == 0 ? 1 : 0;
}

}  // namespace

bool SplitMetrics::is_needed(const JobPlan& plan, Phase phase, const DataDescription& data) {
  return !plan.metrics.empty() && phase != Phase::training && plan.has(phase) &&
         (!data.target || data.has_target[plan.at(phase).split]);
}

SplitMetrics::SplitMetrics(const JobPlan& plan, Phase phase, const DataDescription& data,
                           LossKind loss, at::Device device)
    : metrics_(&plan.metrics), phase_(&plan.at(phase)), data_(&data), loss_(loss) {
  if (!data.target) {
    throw SettingError("metrics", "`metrics` compare predictions with a target, and there is none",
                       "give the data set a `y`, or `target: input`");
  }
  width_ = data.target->elements();
  if (data.classes > 0) {
    target_ = Target::labels;
    positions_ = std::exchange(width_, data.classes);
  } else if (loss == LossKind::cross_entropy) {
    target_ = Target::labels;
    positions_ = width_ / data.target->shape.back();
    width_ = data.target->shape.back();
  } else if (loss == LossKind::bce) {
    target_ = width_ == 1 ? Target::labels : Target::tags;
    width_ = std::max<int64_t>(width_, 2);
  }
  check_metrics();
  int64_t columns = 0;
  if (wants("f1_macro") || wants("auroc")) {
    columns = target_ == Target::tags ? 2 * width_ : 2 + (wants("auroc") ? width_ : 0);
  }
  const int64_t rows = phase_->order.samples * positions_;
  if (rows * columns > kMostRecordedNumbers) {
    throw SettingError("metrics",
                       c10::str("these metrics would keep ", rows * columns, " numbers of `",
                                name_of(phase_->split), "`; the limit is ", kMostRecordedNumbers),
                       "leave out auroc, or score a smaller split");
  }
  const at::TensorOptions doubles = at::TensorOptions(device).dtype(at::kDouble);
  tally_ = at::zeros({kTallyRows, target_ == Target::quantities ? width_ : 1}, doubles);
  records_ = at::zeros({rows, columns}, doubles);
  if (data.target_deviation.size() > 1) {
    units_ = at::tensor(data.target_deviation, at::kDouble).to(device);
  }
}

bool SplitMetrics::wants(std::string_view metric) const {
  return std::ranges::find(*metrics_, metric) != metrics_->end();
}

void SplitMetrics::check_metrics() const {
  for (const std::string& metric : *metrics_) {
    if (is_of_quantities(metric) && target_ != Target::quantities) {
      throw SettingError(
          "metrics", c10::str("`", metric, "` is for quantities, and this job predicts classes"),
          "use f1_macro or auroc; for quantities, use `loss: mse` or `mae`");
    }
    if (!is_of_quantities(metric) && target_ == Target::quantities) {
      throw SettingError(
          "metrics", c10::str("`", metric, "` is for classes, and this job predicts quantities"),
          "use rmse, mae or r2; for classes, state `target: classes`");
    }
    if (target_ == Target::tags && (metric == "top5" || metric == "perplexity")) {
      throw SettingError("metrics",
                         c10::str("`", metric, "` needs one right class, and this job has tags"),
                         "use f1_macro or auroc");
    }
  }
}

void SplitMetrics::refuse_prediction(const at::Tensor& prediction) const {
  throw SettingError(
      "metrics",
      c10::str("`metrics` need a prediction of the target, whose samples have the shape ",
               at::IntArrayRef(data_->target.value().shape), ", and the model gives ",
               prediction.sizes()),
      "have the model return its prediction beside its loss");
}

void SplitMetrics::add_batch(const sdk::Tensors& outputs, const sdk::Tensors& batch,
                             const int64_t* position, int offset,
                             const kernels::Kernels& kernels) const {
  const at::NoGradGuard no_gradients;
  const at::Tensor& prediction = prediction_among(outputs, *data_);
  const at::Tensor& target = batch[kTargetName];
  if (prediction.dim() == 0 || prediction.size(0) != target.size(0) ||
      (target_ != Target::labels && !fits_values(prediction, data_->target.value()))) {
    refuse_prediction(prediction);
  }
  if (target_ == Target::quantities) {
    add_quantities(prediction.reshape({-1, width_}), target.reshape({-1, width_}));
    return;
  }
  const std::vector<at::Tensor> pieces =
      target_ == Target::tags ? std::vector{target.reshape({-1, width_}).gt(0.5).to(at::kDouble),
                                            prediction.reshape({-1, width_}).to(at::kDouble)}
                              : add_labels(prediction, target);
  if (!pieces.empty()) {
    const at::Tensor records = at::cat(pieces, 1).contiguous();
    kernels.run(kernels::Deposit{.numbers = records.const_data_ptr<double>(),
                                 .count = records.numel(),
                                 .whole = records_.data_ptr<double>(),
                                 .sample_size = positions_ * records_.size(1),
                                 .order = phase_->order,
                                 .position = position,
                                 .offset = offset});
  }
}

std::vector<at::Tensor> SplitMetrics::add_labels(const at::Tensor& prediction,
                                                 const at::Tensor& target) const {
  at::Tensor labels = target;
  if (data_->classes == 0) {
    labels = loss_ == LossKind::bce ? target.gt(0.5).to(at::kLong) : target.argmax(-1);
  }
  labels = labels.flatten();
  at::Tensor logits = prediction.to(at::kFloat);
  if (width_ == 2 && logits.numel() == labels.numel()) {
    logits = logits.reshape({-1, 1});
    logits = at::cat({at::zeros_like(logits), logits}, 1);
  }
  if (logits.size(-1) < width_ || logits.numel() != labels.numel() * logits.size(-1)) {
    refuse_prediction(prediction);
  }
  logits = logits.reshape({labels.numel(), -1});
  if (wants("top5")) {
    tally_[kInTopFive].add_(count_in_top(labels, logits, 5));
  }
  if (wants("perplexity") && loss_ != LossKind::cross_entropy) {
    tally_[kSurprise].sub_(logits.log_softmax(1).gather(1, labels.unsqueeze(1)).sum(at::kDouble));
  }
  if (records_.numel() == 0) {
    return {};
  }
  std::vector<at::Tensor> pieces{labels.unsqueeze(1).to(at::kDouble),
                                 logits.argmax(1, /*keepdim=*/true).to(at::kDouble)};
  if (wants("auroc")) {
    const at::Tensor exact = logits.to(at::kDouble);
    // Two logits' difference ranks as their probability does, and never rounds to a tie at 1.
    pieces.push_back(exact.size(1) == 2 ? exact.sub(exact.flip(1))
                                        : exact.softmax(1).narrow(1, 0, width_));
  }
  return pieces;
}

void SplitMetrics::add_quantities(const at::Tensor& prediction, const at::Tensor& target) const {
  const at::Tensor wanted = target.to(at::kDouble);
  const at::Tensor errors = wanted.sub(prediction);
  if (wants("rmse") || wants("r2")) {
    tally_[kSquares].add_(errors.square().sum(0));
  }
  if (wants("mae")) {
    tally_[kDistances].add_(errors.abs().sum(0));
  }
  if (wants("r2")) {
    // Measuring from the first target keeps a large mean from drowning the variance.
    tally_[kOrigin].copy_(tally_[kOrigin].where(tally_[kHasOrigin].ne(0), wanted[0]));
    tally_[kHasOrigin].fill_(1);
    const at::Tensor shifts = wanted.sub(tally_[kOrigin]);
    tally_[kShifts].add_(shifts.sum(0));
    tally_[kShiftSquares].add_(shifts.square().sum(0));
  }
}

at::Tensor SplitMetrics::close() const {
  if (records_.numel() > 0) {
    const bool has_tags = target_ == Target::tags;
    const at::Tensor truth = has_tags ? records_.narrow(1, 0, width_) : records_.select(1, 0);
    const at::Tensor scores = records_.slice(1, has_tags ? width_ : 2);
    if (wants("f1_macro")) {
      tally_[kF1].copy_(has_tags ? macro_f1_of_tags(truth, scores.gt(0).to(at::kDouble))
                                 : macro_f1(truth, records_.select(1, 1), width_));
    }
    if (wants("auroc")) {
      tally_[kAuroc].copy_(macro_auroc(truth, scores));
    }
  }
  at::Tensor copy = tally_.clone();
  reset();
  return copy;
}

at::Tensor SplitMetrics::measure(std::string_view metric, const at::Tensor& tally,
                                 const at::Tensor& loss_sum) const {
  if (metric == "perplexity") {
    return loss_ == LossKind::cross_entropy ? loss_sum : tally[kSurprise][0];
  }
  if (target_ != Target::quantities) {
    return tally[metric == "top5" ? kInTopFive : metric == "auroc" ? kAuroc : kF1][0];
  }
  const at::Tensor squares = tally[kSquares];
  if (metric == "r2") {
    const at::Tensor spread =
        tally[kShiftSquares].sub(tally[kShifts].square().div(phase_->order.samples));
    return squares.div(spread)
        .neg()
        .add(1)
        .where(spread.gt(0), squares.eq(0).to(at::kDouble))
        .sum();
  }
  const at::Tensor errors = metric == "rmse" ? squares.sqrt() : tally[kDistances];
  return (units_.defined() ? errors.mul(units_) : errors).sum();
}

void SplitMetrics::report(const at::Tensor& tally, Metrics& metrics) const {
  const auto rows = tally.accessor<double, 2>();
  const std::string prefix = c10::str(name_of(phase_->split), "_");
  const auto answers = static_cast<double>(phase_->order.samples * positions_);
  Metrics all;
  if (target_ != Target::quantities) {
    const bool is_loss = loss_ == LossKind::cross_entropy;
    all = {{"top5", rows[kInTopFive][0] / answers},
           {"perplexity",
            std::exp(is_loss ? metrics.at(prefix + "loss") : rows[kSurprise][0] / answers)},
           {"f1_macro", rows[kF1][0]},
           {"auroc", rows[kAuroc][0]}};
  }
  for (int64_t column = 0; target_ == Target::quantities && column < width_; ++column) {
    const double unit = data_->target_deviation.empty() ? 1 : data_->target_deviation[column];
    const double shifts = rows[kShifts][column];
    const double target_squares = rows[kShiftSquares][column] - shifts * shifts / answers;
    const auto columns = static_cast<double>(width_);
    all["rmse"] += unit * std::sqrt(rows[kSquares][column] / answers) / columns;
    all["mae"] += unit * rows[kDistances][column] / answers / columns;
    all["r2"] += r2_of(rows[kSquares][column], target_squares, answers) / columns;
  }
  for (const std::string& metric : *metrics_) {
    metrics[prefix + metric] = all.at(metric);
  }
}

}  // namespace packrun::worker
