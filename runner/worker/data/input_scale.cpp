#include "runner/worker/data/input_scale.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "runner/worker/data/samples.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr const char* kKey = "dataset.normalize";
constexpr const char* kMeanKey = "dataset.normalize.mean";
constexpr const char* kDeviationKey = "dataset.normalize.std";
constexpr const char* kDivisorKey = "dataset.normalize.divisor";
constexpr float kByteRange = 255;
// An earlier version took any input whose largest value was above this for pixels.
constexpr double kOnceTakenForPixels = 31;
// Where a mean is this many deviations from 0, float32 rounds to 1e-5 of a deviation.
constexpr double kFarFromZero = 256;
// And here to 1e-3, which shows in a result.
constexpr double kVeryFarFromZero = 16384;
// A deviation within this share of its mean is only rounding.
constexpr double kRoundingShare = 1e-13;

std::string mode_of(const Settings& settings) {
  return settings.has(kMeanKey)      ? "given"
         : settings.has(kDivisorKey) ? "divided"
                                     : settings.get_or<std::string>(kKey, "");
}

const FieldSummary& summary_of(const InputFacts& input) {
  return *input.samples->summary().find(kInputName);
}

bool holds_bytes(const InputFacts& input) {
  return input.field->storage == kernels::Storage::bytes;
}

bool fits_in_bytes(const FieldSummary& summary) {
  return summary.smallest.value >= 0 && summary.largest.value <= kByteRange;
}

/// Images have a statistic for each channel, and vectors or sequences of them for each feature.
std::pair<int64_t, int64_t> channel_count_and_size(const FieldDescription& input) {
  const std::vector<int64_t>& shape = input.shape;
  if (shape.size() >= 3) {
    return {shape.front(), input.elements() / shape.front()};
  }
  const bool is_grey_image = shape.size() == 2 && input.storage == kernels::Storage::bytes;
  return shape.empty() || is_grey_image ? std::pair{int64_t{1}, input.elements()}
                                        : std::pair{shape.back(), int64_t{1}};
}

std::vector<double> given_statistic(const Settings& settings, const char* key, int64_t channels) {
  const auto& values = settings.get<Value::List>(key);
  if (values.size() != 1 && std::ssize(values) != channels) {
    throw SettingError(key,
                       c10::str("`", key, "` has ", values.size(), " numbers, and the input has ",
                                channels, channels == 1 ? " channel" : " channels"),
                       "give one number, or one for each channel; H x W x C images need "
                       "`channels_last: true`");
  }
  std::vector<double> statistic;
  for (int64_t channel = 0; channel < channels; ++channel) {
    statistic.push_back(values[values.size() == 1 ? 0 : channel].as<double>());
  }
  return statistic;
}

void measure(InputStatistics& scaling, const InputFacts& input) {
  if (!input.training_part) {
    throw SettingError(kKey, "`normalize: standard` measures a `train` split, and there is none",
                       "add it, or give the numbers: `normalize: {mean: [...], std: [...]}`");
  }
  const auto [channels, channel_size] = channel_count_and_size(*input.field);
  const Moments moments = measure_channels(input.training_part, channels, channel_size);
  scaling.mean = doubles_of(moments.mean.div(scaling.divisor));
  scaling.deviation = doubles_of(moments.deviation.div(scaling.divisor));
  for (int64_t channel = 0; channel < channels; ++channel) {
    double& deviation = scaling.deviation[channel];
    if (static_cast<float>(deviation) <= kRoundingShare * std::abs(scaling.mean[channel])) {
      deviation = 1;  // a constant feature becomes 0
    }
  }
  for (const int64_t feature : input.indicators) {
    scaling.mean[feature] = 0;
    scaling.deviation[feature] = 1;
  }
}

/// Without a `divisor`, a stated mean is on the scale of 0 to 1 for bytes, and on the data's own
/// for other types. One that is plainly on the other scale is refused, never reinterpreted.
void check_given_scale(const InputStatistics& scaling, const InputFacts& input,
                       std::vector<SettingIssue>& warnings) {
  const bool has_small_mean = std::ranges::max(scaling.mean) <= 1;
  if (holds_bytes(input) && !has_small_mean) {
    throw SettingError(kMeanKey, "bytes are divided by 255 first, and this mean is above 1",
                       "add `divisor: 1` to `normalize` if it is of the bytes as they are stored, "
                       "or else `divisor: 255`");
  }
  if (holds_bytes(input) || !has_small_mean || std::ranges::max(scaling.deviation) > 1 ||
      !input.indicators.empty()) {
    return;
  }
  const FieldSummary& summary = summary_of(input);
  for (const Split split : kSplits) {
    const int64_t numbers = input.samples->count(split) * input.field->elements();
    const double average = summary.sum[split] / static_cast<double>(std::max<int64_t>(numbers, 1));
    if (average > 2) {
      throw SettingError(
          kMeanKey,
          c10::str("`mean` and `std` are at most 1, and `x` averages ", average, " in `",
                   name_of(split), "`; only bytes are divided by 255 first"),
          "add `divisor: 255` to `normalize` for pixels from 0 to 255, or else `divisor: 1`");
    }
  }
  if (fits_in_bytes(summary) && summary.largest.value > kOnceTakenForPixels) {
    warnings.push_back(
        SettingIssue::correction(kKey, "inputs were taken for pixels by their values"));
  }
}

/// H x W, or that with up to four channels first or last.
bool has_shape_of_image(const std::vector<int64_t>& shape) {
  constexpr int64_t kMostChannels = 4;
  return shape.size() == 2
             ? std::ranges::min(shape) > kMostChannels
             : shape.size() == 3 && std::min(shape.front(), shape.back()) <= kMostChannels;
}

/// Only of images is it the custom to divide by 255.
void check_foreign_bytes(const InputFacts& input) {
  const bool holds_bits = summary_of(input).largest.value == 1;
  if (holds_bits || !has_shape_of_image(input.field->shape)) {
    throw SettingError(
        kKey,
        c10::str("`x` holds bytes ",
                 holds_bits ? "that are all 0 or 1"
                            : c10::str("of shape ", at::IntArrayRef(input.field->shape)),
                 ", which need not be pixels, and the weights do not say how they were scaled"),
        "state `normalize: none` to pass them as they are, or `normalize: unit` to divide by 255");
  }
}

InputStatistics unscaled(const InputFacts& input) {
  return {.shape = input.field->shape,
          .holds_bytes = holds_bytes(input),
          .ids = input.field->value_count};
}

InputStatistics own_scaling(const Settings& settings, const std::string& mode,
                            const InputFacts& input, std::vector<SettingIssue>& warnings) {
  InputStatistics scaling = unscaled(input);
  const bool is_unit = mode == "unit" || (holds_bytes(input) && mode != "none");
  scaling.divisor =
      static_cast<float>(settings.get_or<double>(kDivisorKey, is_unit ? kByteRange : 1));
  if (mode == "given") {
    const int64_t channels = channel_count_and_size(*input.field).first;
    scaling.mean = given_statistic(settings, kMeanKey, channels);
    scaling.deviation = given_statistic(settings, kDeviationKey, channels);
    if (!settings.has(kDivisorKey)) {
      check_given_scale(scaling, input, warnings);
    }
  } else if (mode == "standard") {
    measure(scaling, input);
  }
  return scaling;
}

/// Why the weights' divisor may not suit this input's type; empty if it does.
std::string misfit_of_type(const InputStatistics& saved, const InputFacts& input) {
  if (saved.holds_bytes == holds_bytes(input)) {
    return "";
  }
  if (holds_bytes(input)) {
    return saved.divisor == kByteRange
               ? ""
               : "this input holds bytes, and the weights were trained on another type";
  }
  // Real numbers may have been divided already, which whole ones cannot have been.
  const FieldSummary& summary = summary_of(input);
  const bool is_like_bytes =
      at::isIntegralType(summary.type, /*includeBool=*/false) && fits_in_bytes(summary);
  return is_like_bytes || (saved.divisor == 1 && saved.mean.empty())
             ? ""
             : "the weights were trained on bytes, and this input has another type";
}

/// None if the data is to be scaled as it would be without the weights.
std::optional<InputStatistics> inherited_scaling(const Settings& settings, const std::string& mode,
                                                 const InputFacts& input,
                                                 const SavedPreprocessing& inherited,
                                                 std::vector<SettingIssue>& warnings) {
  const InputStatistics& saved = inherited.saved.input.value();
  const int64_t channels = channel_count_and_size(*input.field).first;
  std::string misfit = mode == "divided" ? "" : misfit_of_type(saved, input);
  std::string remedy =
      c10::str("state `normalize: {divisor: N}`, where N brings this input to the ",
               "scale of the training data divided by ", saved.divisor);
  bool may_scale_anew = inherited.skips_layers && mode == "standard";
  if (misfit.empty() && !saved.mean.empty() && std::ssize(saved.mean) != channels) {
    misfit = c10::str("the weights were trained on ", saved.mean.size(),
                      " normalised channels or features, and this input has ", channels);
    remedy = "state `normalize` as unit, none or {mean: [...], std: [...]}";
    may_scale_anew = inherited.skips_layers;
  }
  if (!misfit.empty()) {
    if (!may_scale_anew) {
      throw SettingError(kKey, misfit, remedy);
    }
    warnings.push_back({false, kKey, misfit + ", so their scaling is not applied", remedy});
    return std::nullopt;
  }
  InputStatistics scaling = unscaled(input);
  scaling.divisor = static_cast<float>(settings.get_or<double>(kDivisorKey, saved.divisor));
  scaling.mean = saved.mean;
  scaling.deviation = saved.deviation;
  if (mode.empty() && saved.holds_bytes && !scaling.holds_bytes && saved.divisor == kByteRange &&
      summary_of(input).largest.value <= kOnceTakenForPixels) {
    warnings.push_back(
        SettingIssue::correction(kKey, "dark pixels were not scaled as in training"));
  }
  return scaling;
}

bool scale_alike(const InputStatistics& left, const InputStatistics& right) {
  const auto rounded = [](double number) { return static_cast<float>(number); };
  return std::ranges::equal(left.mean, right.mean, {}, rounded, rounded) &&
         std::ranges::equal(left.deviation, right.deviation, {}, rounded, rounded) &&
         (left.divisor == right.divisor || left.holds_bytes != right.holds_bytes);
}

InputStatistics find_scaling(const Settings& settings, const InputFacts& input,
                             const SavedPreprocessing& inherited,
                             std::vector<SettingIssue>& warnings) {
  std::string mode = mode_of(settings);
  if (!inherited.saved.input) {
    if (mode.empty() && inherited.is_foreign && holds_bytes(input)) {
      check_foreign_bytes(input);
    }
    return own_scaling(settings, mode, input, warnings);
  }
  const InputStatistics& saved = *inherited.saved.input;
  if (mode == "standard" && saved.mean.empty() && !inherited.trains) {
    warnings.push_back(
        {false, kKey,
         "the weights were trained without `normalize: standard`, so it is not applied"});
    mode.clear();
  }
  if (mode.empty() || ((mode == "standard" || mode == "divided") && !saved.mean.empty())) {
    std::optional<InputStatistics> scaling =
        inherited_scaling(settings, mode, input, inherited, warnings);
    return scaling ? *std::move(scaling) : own_scaling(settings, mode, input, warnings);
  }
  InputStatistics scaling = own_scaling(settings, mode, input, warnings);
  if (!scale_alike(saved, scaling)) {
    warnings.push_back({false, kKey,
                        "the weights were trained on inputs that were scaled otherwise",
                        "leave `normalize` out to scale them as in training"});
  }
  return scaling;
}

/// For each channel, whether its mean is more than so many deviations from 0.
at::Tensor is_beyond(const InputStatistics& scaling, double deviations) {
  return at::tensor(scaling.mean, at::kDouble)
      .abs()
      .gt(at::tensor(scaling.deviation, at::kDouble).mul(deviations));
}

}  // namespace

Moments measure_channels(const ChunkSource& samples, int64_t channels, int64_t channel_size) {
  const at::Tensor sum = at::zeros({channels}, at::kDouble);
  const at::Tensor squares = at::zeros({channels}, at::kDouble);
  at::Tensor origin;  // measuring from a real sample keeps a large mean from drowning the variance
  int64_t count = 0;
  samples([&](const at::Tensor& chunk) {
    at::Tensor values = chunk.to(at::kDouble).reshape({-1, channels, channel_size});
    if (!origin.defined()) {
      origin = values.select(0, 0).narrow(1, 0, 1).clone();
    }
    values = values.sub(origin);
    sum.add_(values.sum(at::IntArrayRef{0, 2}));
    squares.add_(values.square().sum(at::IntArrayRef{0, 2}));
    count += values.numel() / channels;
  });
  const at::Tensor offset = sum.div(count);
  return {offset.add(origin.flatten()),
          squares.div(count).sub(offset.square()).clamp_min(0).sqrt()};
}

bool asks_for_scaling(const Settings& settings) {
  const std::string mode = mode_of(settings);
  return !mode.empty() && mode != "none";
}

bool will_scale(const Settings& settings, const SavedPreprocessing& inherited) {
  const std::optional<InputStatistics>& saved = inherited.saved.input;
  return mode_of(settings).empty() ? saved && (!saved->mean.empty() || saved->divisor != 1)
                                   : asks_for_scaling(settings);
}

InputStatistics choose_scaling(const Settings& settings, const InputFacts& input,
                               const SavedPreprocessing& inherited,
                               std::vector<SettingIssue>& warnings) {
  InputStatistics scaling = find_scaling(settings, input, inherited, warnings);
  const at::ScalarType type = summary_of(input).type;
  if ((type == at::kDouble || type == at::kLong || type == at::kInt) &&
      is_beyond(scaling, kVeryFarFromZero).any().item<bool>()) {
    warnings.push_back(SettingIssue::correction(kKey, "large inputs were rounded before scaling"));
  }
  return scaling;
}

InputScale scale_of(const InputStatistics& statistics, const FieldDescription& input) {
  InputScale scale{.divisor = statistics.divisor,
                   .channel_size = channel_count_and_size(input).second};
  if (statistics.mean.empty()) {
    return scale;
  }
  at::Tensor mean = at::tensor(statistics.mean, at::kDouble);
  const at::Tensor is_far = is_beyond(statistics, kFarFromZero);
  if (!statistics.holds_bytes && is_far.any().item<bool>()) {
    scale.origin = mean.masked_fill(is_far.logical_not(), 0).mul(scale.divisor);
    mean = mean.masked_fill(is_far, 0);
  }
  scale.mean = mean.to(at::kFloat);
  scale.deviation = at::tensor(statistics.deviation, at::kDouble).to(at::kFloat);
  return scale;
}

at::Tensor less_origin(const at::Tensor& samples, const InputScale& scale) {
  if (!scale.origin.defined()) {
    return samples;
  }
  return samples.to(at::kDouble)
      .reshape({-1, scale.origin.numel(), scale.channel_size})
      .sub(scale.origin.unsqueeze(1));
}

at::Tensor scaled(const at::Tensor& samples, const InputScale& scale) {
  at::Tensor values = samples.to(at::kFloat).div(scale.divisor);
  if (!scale.mean.defined()) {
    return values;
  }
  return values.reshape({-1, scale.mean.numel(), scale.channel_size})
      .sub(scale.mean.unsqueeze(1))
      .div(scale.deviation.unsqueeze(1));
}

std::vector<double> doubles_of(const at::Tensor& tensor) {
  const auto* first = tensor.const_data_ptr<double>();
  return {first, first + tensor.numel()};
}

}  // namespace packrun::worker
