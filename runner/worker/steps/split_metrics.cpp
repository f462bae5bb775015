#include "runner/worker/steps/split_metrics.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

// The rows of a tally of classes, which has one column.
constexpr int64_t kInTopFive = 0;
constexpr int64_t kSurprise = 1;
constexpr int64_t kMacroF1 = 2;
constexpr int64_t kAuroc = 3;
constexpr int64_t kAveragePrecision = 4;
constexpr int64_t kIgnored = 5;
// These follow only with `overlaps_`.
constexpr int64_t kPositivesF1 = 6;
constexpr int64_t kMeanIou = 7;
constexpr int64_t kDice = 8;
// Those of a tally of quantities, which has a column for each.
constexpr int64_t kSquares = 0;
constexpr int64_t kDistances = 1;
constexpr int64_t kHasOrigin = 2;
constexpr int64_t kOrigin = 3;
constexpr int64_t kShifts = 4;
constexpr int64_t kShiftSquares = 5;
constexpr int64_t kTallyRows = kShiftSquares + 1;

// A pretrained model may guess classes that the data does not show.
constexpr int64_t kLeastCountedClasses = 1024;
constexpr int64_t kMostRecordedNumbers = int64_t{1} << 28;
// Sorting takes several times the room of what is sorted.
constexpr int64_t kSortedNumbers = int64_t{1} << 21;
constexpr double kLowestScore = -std::numeric_limits<double>::infinity();

int64_t tally_row_of(std::string_view metric) {
  static const std::map<std::string_view, int64_t> rows{
      {"top5", kInTopFive},   {"perplexity", kSurprise},
      {"f1_macro", kMacroF1}, {"auroc", kAuroc},
      {"f1", kPositivesF1},   {"average_precision", kAveragePrecision},
      {"miou", kMeanIou},     {"dice", kDice}};
  return rows.at(metric);
}

at::Tensor in_order(const at::Tensor& values) {
  return std::get<0>(values.sort());
}

// These follow scikit-learn's definitions. All tensors are float64. On a GPU they only queue work.

/// The mean F1 of the classes that occur among `labels` or `guesses`, which are vectors. A guess
/// may be of a class beyond `classes`. Both are -1 where a label is ignored.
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

/// The mean of `measure(curves, is_positive)` over the columns of `scores` for which it is not NaN.
/// `truth` is a vector of labels, or holds 0 or 1 for each score.
template <typename Measure>
at::Tensor mean_over_curves(const at::Tensor& truth, const at::Tensor& scores,
                            const Measure& measure) {
  const int64_t step = std::max<int64_t>(1, kSortedNumbers / scores.size(0));
  std::vector<at::Tensor> areas;
  for (int64_t first = 0; first < scores.size(1); first += step) {
    const int64_t end = std::min(scores.size(1), first + step);
    areas.push_back(measure(scores.slice(1, first, end).t().contiguous(),
                            truth.dim() == 1
                                ? truth.eq(at::arange(first, end, truth.options()).unsqueeze(1))
                                : truth.slice(1, first, end).t().ne(0)));
  }
  return at::cat(areas).nanmean();
}

/// The area under the ROC curve of each row. So many of its scores, the lowest, are `ignored`.
at::Tensor roc_areas(const at::Tensor& curves, const at::Tensor& is_positive,
                     const at::Tensor& ignored) {
  const at::Tensor sorted = in_order(curves);
  // The Mann-Whitney statistic, doubled to stay whole. Tied scores share their mean rank.
  const at::Tensor doubled_ranks =
      at::searchsorted(sorted, curves).add_(at::searchsorted(sorted, curves, false, true));
  const at::Tensor positives = is_positive.sum(1);
  const at::Tensor wins =
      doubled_ranks.mul_(is_positive).sum(1).sub(positives.mul(positives.add(ignored, 2)));
  const at::Tensor negatives = positives.add(ignored).neg().add(curves.size(1));
  return wins.to(at::kDouble).div(positives.mul(negatives).mul(2));
}

/// For each row, the mean over its positives of the precision at their own score.
at::Tensor average_precisions(const at::Tensor& curves, const at::Tensor& is_positive) {
  const auto count_from = [&](const at::Tensor& scores) {
    return at::searchsorted(in_order(scores), curves).neg().add(curves.size(1)).to(at::kDouble);
  };
  const at::Tensor hits = count_from(curves.masked_fill(is_positive.logical_not(), kLowestScore));
  return hits.div(count_from(curves)).mul(is_positive).sum(1).div(is_positive.sum(1));
}

/// Whether each row of `logits` has its int64 label among its `k` largest.
at::Tensor is_in_top(const at::Tensor& labels, const at::Tensor& logits, int64_t k) {
  const at::Tensor label = labels.unsqueeze(1);
  const at::Tensor own = logits.gather(1, label);
  // Among equals, the higher class comes first.
  const at::Tensor is_higher = at::arange(logits.size(1), labels.options()).gt(label);
  const at::Tensor is_ahead = logits.ge(own).where(is_higher, logits.gt(own));
  return is_ahead.sum(1).lt(k);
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
    : plan_(&plan),
      phase_(&plan.at(phase)),
      data_(&data),
      loss_(loss),
      loss_is_surprise_(loss == LossKind::cross_entropy && plan.label_smoothing == 0 &&
                        plan.class_weights.empty()) {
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
    const int64_t classes =
        plan.has_classes_first ? data.target->shape.front() : data.target->shape.back();
    positions_ = std::exchange(width_, classes) / classes;
  } else if (loss == LossKind::bce) {
    target_ = width_ == 1 ? Target::labels : Target::tags;
    width_ = std::max<int64_t>(width_, 2);
    // H x W is one mask, and K x H x W are K.
    const std::vector<int64_t>& shape = data.target->shape;
    masks_ = shape.size() < 2 ? width_ : shape.size() == 2 ? 1 : shape.front();
  }
  check_metrics();
  int64_t columns = 0;
  if (const bool ranks = wants("auroc") || wants("average_precision"); ranks || wants("f1_macro")) {
    columns = target_ == Target::tags ? 2 * width_ : 2 + (ranks ? width_ : 0);
  }
  const int64_t rows = phase_->order.samples * positions_;
  if (rows * columns > kMostRecordedNumbers) {
    throw SettingError("metrics",
                       c10::str("these metrics would keep ", rows * columns, " numbers of `",
                                name_of(phase_->split), "`; the limit is ", kMostRecordedNumbers),
                       "leave out auroc and average_precision, or score a smaller split");
  }
  const at::TensorOptions doubles = at::TensorOptions(device).dtype(at::kDouble);
  const bool counts = wants("f1") || wants("miou") || wants("dice");
  const int64_t counted = target_ == Target::tags ? masks_ : std::max(width_, kLeastCountedClasses);
  tally_ = at::zeros({counts ? kDice + 1 : kTallyRows, target_ == Target::quantities ? width_ : 1},
                     doubles);
  overlaps_ = at::zeros({2, counts ? counted : 0}, doubles);
  records_ = at::zeros({rows, columns}, doubles);
  if (data.target_deviation.size() > 1) {
    units_ = at::tensor(data.target_deviation, at::kDouble).to(device);
  }
}

bool SplitMetrics::wants(std::string_view metric) const {
  return std::ranges::count(plan_->metrics, metric) > 0;
}

void SplitMetrics::reset() const {
  tally_.zero_();
  if (overlaps_.numel() > 0) {
    overlaps_.zero_();
  }
}

void SplitMetrics::check_metrics() const {
  for (const std::string& metric : plan_->metrics) {
    if (metric == "f1" && target_ == Target::labels && width_ > 2) {
      throw SettingError("metrics", c10::str("`f1` is for two classes, and this job has ", width_),
                         "use f1_macro");
    }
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
  std::vector<at::Tensor> pieces;
  if (target_ == Target::labels) {
    pieces = add_labels(prediction, target);
  } else {
    const at::Tensor truth = target.reshape({-1, width_}).gt(0.5);
    const at::Tensor logits = prediction.reshape({-1, width_});
    if (overlaps_.numel() > 0) {
      add_overlaps(truth.unflatten(1, {masks_, -1}), logits.gt(0).unflatten(1, {masks_, -1}));
    }
    if (records_.numel() > 0) {
      pieces = {truth.to(at::kDouble), logits.to(at::kDouble)};
    }
  }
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
  at::Tensor logits = prediction.to(at::kFloat);
  if (data_->classes > 0) {
    logits = with_classes_last(logits, labels, *plan_);
  } else if (loss_ == LossKind::bce) {
    labels = target.gt(0.5).to(at::kLong);
  } else {
    labels = with_classes_last(target, *plan_).argmax(-1);
    logits = with_classes_last(logits.reshape(target.sizes()), *plan_);
  }
  labels = labels.flatten();
  if (width_ == 2 && logits.numel() == labels.numel()) {
    logits = logits.reshape({-1, 1});
    logits = at::cat({at::zeros_like(logits), logits}, 1);
  }
  if (logits.size(-1) < width_ || logits.numel() != labels.numel() * logits.size(-1)) {
    refuse_prediction(prediction);
  }
  logits = logits.reshape({labels.numel(), -1});
  at::Tensor is_ignored;
  const auto unless_ignored = [&](const at::Tensor& rows, const at::Scalar& otherwise) {
    return is_ignored.defined() ? rows.masked_fill(is_ignored, otherwise) : rows;
  };
  if (data_->ignored_label) {
    is_ignored = labels.eq(*data_->ignored_label).unsqueeze(1);
    tally_[kIgnored].add_(is_ignored.sum(at::kDouble));
  }
  const at::Tensor column = unless_ignored(labels.unsqueeze(1), 0);
  if (wants("top5")) {
    const at::Tensor hits = is_in_top(column.squeeze(1), logits, 5).unsqueeze(1);
    tally_[kInTopFive].add_(unless_ignored(hits, false).sum(at::kDouble));
  }
  if (wants("perplexity") && !loss_is_surprise_) {
    const at::Tensor logs = logits.log_softmax(1).gather(1, column);
    tally_[kSurprise].sub_(unless_ignored(logs, 0).sum(at::kDouble));
  }
  if (records_.numel() == 0 && overlaps_.numel() == 0) {
    return {};
  }
  const at::Tensor truth = unless_ignored(column, -1);
  const at::Tensor guesses = unless_ignored(logits.argmax(1, /*keepdim=*/true), -1);
  if (overlaps_.numel() > 0) {
    const at::Tensor classes =
        at::arange(std::min(logits.size(1), overlaps_.size(1)), labels.options());
    add_overlaps(truth.eq(classes), guesses.eq(classes));
  }
  if (records_.numel() == 0) {
    return {};
  }
  std::vector<at::Tensor> pieces{truth.to(at::kDouble), guesses.to(at::kDouble)};
  if (records_.size(1) > 2) {
    const at::Tensor exact = logits.to(at::kDouble);
    // Two logits' difference ranks as their probability does, and never rounds to a tie at 1.
    pieces.push_back(unless_ignored(
        exact.size(1) == 2 ? exact.sub(exact.flip(1)) : exact.softmax(1).narrow(1, 0, width_),
        kLowestScore));
  }
  return pieces;
}

void SplitMetrics::add_overlaps(const at::Tensor& truth, const at::Tensor& guesses) const {
  const std::vector<int64_t> axes =
      truth.dim() == 2 ? std::vector<int64_t>{0} : std::vector<int64_t>{0, 2};
  overlaps_.narrow(1, 0, truth.size(1))
      .add_(at::stack(
          {truth.logical_and(guesses).sum(axes), truth.sum(axes).add(guesses.sum(axes))}));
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

void SplitMetrics::close_records() const {
  const bool has_tags = target_ == Target::tags;
  const at::Tensor truth = has_tags ? records_.narrow(1, 0, width_) : records_.select(1, 0);
  const at::Tensor scores = records_.slice(1, has_tags ? width_ : 2);
  if (wants("f1_macro")) {
    tally_[kMacroF1].copy_(has_tags ? macro_f1_of_tags(truth, scores.gt(0).to(at::kDouble))
                                    : macro_f1(truth, records_.select(1, 1), width_));
  }
  if (wants("auroc")) {
    const at::Tensor ignored = tally_[kIgnored].to(at::kLong);
    tally_[kAuroc].copy_(
        mean_over_curves(truth, scores, [&](const at::Tensor& curves, const at::Tensor& positive) {
          return roc_areas(curves, positive, ignored);
        }));
  }
  if (!wants("average_precision")) {
    return;
  }
  const auto by_mask = [&](const at::Tensor& columns) {
    return columns.unflatten(1, {masks_, -1}).transpose(1, 2).reshape({-1, masks_});
  };
  const at::Tensor precision = tally_[kAveragePrecision];
  if (has_tags) {
    precision.copy_(mean_over_curves(by_mask(truth), by_mask(scores), average_precisions));
  } else if (width_ == 2) {  // of the positive class
    precision.copy_(mean_over_curves(truth.sub(1), scores.slice(1, 1), average_precisions));
  } else {
    precision.copy_(mean_over_curves(truth, scores, average_precisions));
  }
}

void SplitMetrics::close_overlaps() const {
  const at::Tensor hits = overlaps_[0];
  const at::Tensor mentions = overlaps_[1];
  // A class that is neither a label nor a guess gives 0 / 0, and is left out.
  tally_[kDice].copy_(hits.mul(2).div(mentions).nanmean());
  tally_[kMeanIou].copy_(hits.div(mentions.sub(hits)).nanmean());
  const at::Tensor positives = target_ == Target::tags ? overlaps_.sum(1) : overlaps_.select(1, 1);
  tally_[kPositivesF1].copy_(positives[0].mul(2).div(positives[1].clamp_min(1)));
}

at::Tensor SplitMetrics::close() const {
  if (records_.numel() > 0) {
    close_records();
  }
  if (overlaps_.numel() > 0) {
    close_overlaps();
  }
  at::Tensor copy = tally_.clone();
  reset();
  return copy;
}

at::Tensor SplitMetrics::measure(std::string_view metric, const at::Tensor& tally,
                                 const at::Tensor& loss_sum) const {
  if (target_ != Target::quantities) {
    return metric == "perplexity" && loss_is_surprise_ ? loss_sum : tally[tally_row_of(metric)][0];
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
    for (const std::string& metric : plan_->metrics) {
      all[metric] = rows[tally_row_of(metric)][0];
    }
    const double labels = answers - rows[kIgnored][0];
    all["top5"] /= labels;
    all["perplexity"] =
        std::exp(loss_is_surprise_ ? metrics.at(prefix + "loss") : all["perplexity"] / labels);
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
  for (const std::string& metric : plan_->metrics) {
    metrics[prefix + metric] = all.at(metric);
  }
}

}  // namespace packrun::worker
