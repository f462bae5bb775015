#include "runner/worker/data/holdout.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr std::string_view kMarkDigits = "0123456789abcdef";
constexpr int64_t kMarksPerDigit = 4;

/// Puts the samples in a random order with each class together, and asks `holds_out()` about each
/// in turn. Evenly spaced picks from that order are stratified.
template <typename Picker>
Holdout pick_samples(const Settings& settings, int64_t samples, const std::vector<double>& labels,
                     Picker holds_out) {
  const auto seed = static_cast<uint64_t>(settings.get<int64_t>("dataset.split_seed"));
  std::vector<int64_t> order(static_cast<size_t>(samples));
  for (int64_t position = 0; position < samples; ++position) {
    order[position] = kernels::permute(kernels::mix(seed, 1), samples, position);
  }
  if (!labels.empty()) {
    std::ranges::stable_sort(order, {}, [&](int64_t sample) { return labels[sample]; });
  }
  Holdout parts;
  for (const int64_t sample : order) {
    (holds_out() ? parts.held_out : parts.kept).push_back(sample);
  }
  std::ranges::sort(parts.kept);
  std::ranges::sort(parts.held_out);
  return parts;
}

Holdout hold_out_fold(const Settings& settings, int64_t samples,
                      const std::vector<double>& labels) {
  const auto folds = settings.get<int64_t>("dataset.folds");
  const auto fold = settings.get<int64_t>("dataset.fold");
  if (folds > samples) {
    throw SettingError(
        "dataset.folds",
        fmt::format("{} folds need at least as many samples, and `train` has {}", folds, samples));
  }
  int64_t position = 0;
  return pick_samples(settings, samples, labels, [&] { return position++ % folds == fold; });
}

Holdout hold_out_fraction(const Settings& settings, int64_t samples,
                          const std::vector<double>& labels) {
  const auto fraction = settings.get<double>("dataset.val_fraction");
  const int64_t count = std::llround(fraction * static_cast<double>(samples));
  if (count == 0 || count == samples) {
    throw SettingError(
        "dataset.val_fraction",
        fmt::format("a `val_fraction` of {} of {} training samples leaves `{}` empty", fraction,
                    samples, count == 0 ? "val" : "train"));
  }
  int64_t credit = 0;
  return pick_samples(settings, samples, labels, [&] {
    credit = credit % samples + count;
    return credit >= samples;
  });
}

}  // namespace

std::optional<Holdout> choose_holdout(const Settings& settings, int64_t samples, bool has_val,
                                      const std::vector<double>& labels) {
  const bool has_fold = settings.has("dataset.fold");
  if (!has_fold && settings.get<double>("dataset.val_fraction") == 0) {
    return std::nullopt;
  }
  if (has_val) {
    const std::string key = has_fold ? "folds" : "val_fraction";
    throw SettingError("dataset." + key,
                       fmt::format("the data set has both a `val` split and `{}`", key),
                       "remove one of them");
  }
  return has_fold ? hold_out_fold(settings, samples, labels)
                  : hold_out_fraction(settings, samples, labels);
}

const char* holdout_key(const Settings& settings) {
  return settings.has("dataset.fold") ? "dataset.fold" : "dataset.val_fraction";
}

std::string holdout_keys(const Settings& settings) {
  const std::string part =
      settings.has("dataset.fold")
          ? fmt::format("folds: {}, fold: {}", settings.get<int64_t>("dataset.folds"),
                        settings.get<int64_t>("dataset.fold"))
          : fmt::format("val_fraction: {}", settings.get<double>("dataset.val_fraction"));
  return fmt::format("{}, split_seed: {}", part, settings.get<int64_t>("dataset.split_seed"));
}

std::string marks_of(const Holdout& parts) {
  const int64_t samples = std::ssize(parts.kept) + std::ssize(parts.held_out);
  std::string marks((samples + kMarksPerDigit - 1) / kMarksPerDigit, '0');
  for (const int64_t sample : parts.held_out) {
    char& digit = marks[sample / kMarksPerDigit];
    digit = kMarkDigits[kMarkDigits.find(digit) | (1U << (sample % kMarksPerDigit))];
  }
  return marks;
}

bool is_marked(const std::string& marks, int64_t sample) {
  const int64_t place = sample / kMarksPerDigit;
  return place < std::ssize(marks) &&
         ((kMarkDigits.find(marks[place]) >> (sample % kMarksPerDigit)) & 1U) != 0;
}

int64_t count_marks(const std::string& marks) {
  int64_t count = 0;
  for (const char digit : marks) {
    count += std::popcount(kMarkDigits.find(digit));
  }
  return count;
}

Holdout holdout_from_marks(const std::string& marks, int64_t samples) {
  Holdout parts;
  for (int64_t sample = 0; sample < samples; ++sample) {
    (is_marked(marks, sample) ? parts.held_out : parts.kept).push_back(sample);
  }
  return parts;
}

}  // namespace packrun::worker
