#include "runner/worker/data/input_scale.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "runner/worker/setting_error.h"

namespace packrun::worker {
namespace {

constexpr const char* kKey = "dataset.normalize";
constexpr const char* kMeanKey = "dataset.normalize.mean";
constexpr const char* kDeviationKey = "dataset.normalize.std";
constexpr float kByteRange = 255;

std::string mode_of(const Settings& settings) {
  return settings.has(kMeanKey) ? "given" : settings.get_or<std::string>(kKey, "");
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

at::Tensor given_statistic(const Settings& settings, const char* key, int64_t channels) {
  const auto& values = settings.get<Value::List>(key);
  if (values.size() != 1 && std::ssize(values) != channels) {
    throw SettingError(key,
                       c10::str("`", key, "` has ", values.size(), " numbers, and the input has ",
                                channels, channels == 1 ? " channel" : " channels"),
                       "give one number, or one for each channel; H x W x C images need "
                       "`channels_last: true`");
  }
  const at::Tensor statistic = at::empty({channels}, at::kFloat);
  for (int64_t channel = 0; channel < channels; ++channel) {
    statistic.data_ptr<float>()[channel] =
        static_cast<float>(values[values.size() == 1 ? 0 : channel].as<double>());
  }
  return statistic;
}

void measure(InputScale& scale, int64_t channels, const InputFacts& input) {
  if (!input.training_part) {
    throw SettingError(kKey, "`normalize: standard` measures a `train` split, and there is none",
                       "add it, or give the numbers: `normalize: {mean: [...], std: [...]}`");
  }
  const Moments moments = measure_channels(input.training_part, channels, scale.channel_size);
  scale.mean = moments.mean.div(scale.divisor).to(at::kFloat);
  scale.deviation = moments.deviation.div(scale.divisor).to(at::kFloat);
  scale.deviation.masked_fill_(scale.deviation.eq(0), 1);  // a constant feature becomes 0
  for (const int64_t feature : input.indicators) {
    scale.mean.data_ptr<float>()[feature] = 0;
    scale.deviation.data_ptr<float>()[feature] = 1;
  }
}

InputScale own_scale(const Settings& settings, const std::string& mode, const InputFacts& input) {
  InputScale scale;
  if (mode == "unit" || (input.field->storage == kernels::Storage::bytes && mode != "none")) {
    scale.divisor = kByteRange;
  }
  const auto [channels, channel_size] = channel_count_and_size(*input.field);
  scale.channel_size = channel_size;
  if (mode == "given") {
    scale.mean = given_statistic(settings, kMeanKey, channels);
    scale.deviation = given_statistic(settings, kDeviationKey, channels);
    // Statistics this small can only be of pixels that were divided first.
    if (input.holds_pixels && scale.mean.max().item<float>() <= 1 &&
        scale.deviation.max().item<float>() <= 1) {
      scale.divisor = kByteRange;
    }
  } else if (mode == "standard") {
    measure(scale, channels, input);
  }
  return scale;
}

/// Why the weights' numbers cannot be applied to this input; empty if they can.
std::string misfit_of_scale(const InputStatistics& saved, const InputFacts& input) {
  const bool holds_bytes = input.field->storage == kernels::Storage::bytes;
  if (saved.holds_bytes != holds_bytes && !(input.holds_pixels && saved.divisor == kByteRange)) {
    return saved.holds_bytes
               ? "the weights were trained on bytes, and this input has another type"
               : "this input holds bytes, and the weights were trained on another type";
  }
  const int64_t channels = channel_count_and_size(*input.field).first;
  if (!saved.mean.empty() && std::ssize(saved.mean) != channels) {
    return c10::str("the weights were trained on ", saved.mean.size(),
                    " normalised channels or features, and this input has ", channels);
  }
  return "";
}

/// None if the data is to be scaled as it would be without the weights.
std::optional<InputScale> inherited_scale(const InputStatistics& saved, const InputFacts& input,
                                          const Heritage& heritage,
                                          std::vector<Finding>& warnings) {
  if (const std::string misfit = misfit_of_scale(saved, input); !misfit.empty()) {
    const char* remedy = "state `normalize` as unit, none or {mean: [...], std: [...]}";
    if (!saved.mean.empty() && !heritage.skips_layers) {
      throw SettingError(kKey, misfit, remedy);
    }
    warnings.push_back({false, kKey, misfit + ", so their scaling is not applied", remedy});
    return std::nullopt;
  }
  InputScale scale{.divisor = saved.divisor,
                   .channel_size = channel_count_and_size(*input.field).second};
  if (!saved.mean.empty()) {
    scale.mean = at::tensor(saved.mean, at::kFloat);
    scale.deviation = at::tensor(saved.deviation, at::kFloat);
  }
  return scale;
}

bool scale_alike(const InputStatistics& left, const InputStatistics& right) {
  return left.mean == right.mean && left.deviation == right.deviation &&
         (left.divisor == right.divisor || left.holds_bytes != right.holds_bytes);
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

bool will_scale(const Settings& settings, const Heritage& heritage) {
  const std::string mode = mode_of(settings);
  const std::optional<InputStatistics>& saved = heritage.saved.input;
  return mode.empty() ? saved && (!saved->mean.empty() || saved->divisor != 1) : mode != "none";
}

InputScale choose_input_scale(const Settings& settings, const InputFacts& input,
                              const Heritage& heritage, std::vector<Finding>& warnings) {
  std::string mode = mode_of(settings);
  if (input.field == nullptr) {
    if (!mode.empty() && mode != "none") {
      throw SettingError(kKey, "`normalize` applies to an input `x`, and the data set has none");
    }
    return {};
  }
  if (!heritage.saved.input) {
    return own_scale(settings, mode, input);
  }
  const InputStatistics& saved = *heritage.saved.input;
  if (mode == "standard" && saved.mean.empty() && !heritage.trains) {
    warnings.push_back(
        {false, kKey,
         "the weights were trained without `normalize: standard`, so it is not applied"});
    mode.clear();
  }
  if (mode.empty() || (mode == "standard" && !saved.mean.empty())) {
    std::optional<InputScale> scale = inherited_scale(saved, input, heritage, warnings);
    return scale ? *std::move(scale) : own_scale(settings, mode, input);
  }
  InputScale scale = own_scale(settings, mode, input);
  if (!scale_alike(saved, statistics_of(*input.field, scale))) {
    warnings.push_back({false, kKey,
                        "the weights were trained on inputs that were scaled otherwise",
                        "leave `normalize` out to scale them as in training"});
  }
  return scale;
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

InputStatistics statistics_of(const FieldDescription& input, const InputScale& scale) {
  InputStatistics statistics{.shape = input.shape,
                             .holds_bytes = input.storage == kernels::Storage::bytes,
                             .ids = input.value_count,
                             .divisor = scale.divisor};
  if (scale.mean.defined()) {
    const auto* mean = scale.mean.const_data_ptr<float>();
    const auto* deviation = scale.deviation.const_data_ptr<float>();
    statistics.mean.assign(mean, mean + scale.mean.numel());
    statistics.deviation.assign(deviation, deviation + scale.mean.numel());
  }
  return statistics;
}

}  // namespace packrun::worker
