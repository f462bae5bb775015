#include "runner/worker/data/holdout.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

constexpr std::string_view kMarkDigits = "0123456789abcdef";
constexpr int64_t kMarksPerDigit = 4;
// Weights record few hashes, to stay small.
constexpr size_t kRecordedHashes = 1024;
constexpr size_t kComparedHashes = size_t{1} << 16;
// With fewer kinds of input, two splits may be equal because each lists them all.
constexpr size_t kLeastKinds = 8;
constexpr double kWholeShare = 0.9;  // shares are estimates

/// The key that asks for a hold-out.
const char* holdout_key(const Settings& settings) {
  return settings.has("dataset.fold") ? "dataset.fold" : "dataset.val_fraction";
}

/// All the keys that choose it, as a manifest spells them.
std::string holdout_keys(const Settings& settings, const Samples& samples) {
  const auto spelt = [&](const std::string& key) {
    return key + ": " + canonical_json(settings.at("dataset." + key));
  };
  return (settings.has("dataset.fold") ? spelt("folds") + ", " + spelt("fold")
                                       : spelt("val_fraction")) +
         (samples.keys().groups(Split::train).empty() ? "" : ", " + spelt("group")) + ", " +
         spelt(samples.keys().times(Split::train).empty() ? "split_seed" : "time");
}

/// False beyond the end of `marks`.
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
  return {{samples, [&](int64_t sample) { return !is_marked(marks, sample); }},
          {samples, [&](int64_t sample) { return is_marked(marks, sample); }}};
}

/// Whether an ancestor's hold-out suits the job's groups and times. Times leave no choice.
bool can_adopt(const std::string& marks, const SampleKeys& keys) {
  const std::span<const int32_t> groups = keys.groups(Split::train);
  std::vector<bool> is_held_out;  // by group, which are numbered as they first occur
  for (int64_t sample = 0; sample < std::ssize(groups); ++sample) {
    if (groups[sample] == std::ssize(is_held_out)) {
      is_held_out.push_back(is_marked(marks, sample));
    } else if (is_held_out[groups[sample]] != is_marked(marks, sample)) {
      return false;
    }
  }
  return keys.times(Split::train).empty();
}

TrainedSamples describe_split(const Samples& samples, Split split) {
  return {.content = samples.hashes(split).content(),
          .files = samples.files(split),
          .reading = samples.reading(),
          .count = samples.count(split)};
}

/// The inputs then differ although the samples do not, as with images at another size.
bool reads_files_otherwise(const TrainedSamples& left, const TrainedSamples& right) {
  return left.files != 0 && left.files == right.files && left.content != right.content &&
         left.reading != right.reading;
}

bool have_same_samples(const TrainedSamples& left, const TrainedSamples& right) {
  return left.count == right.count &&
         (left.content == right.content || reads_files_otherwise(left, right));
}

int64_t count_trained(const TrainedSamples& earlier, const Holdout& parts) {
  int64_t count = 0;
  for (int64_t sample = 0; sample < parts.held_out.split_size(); ++sample) {
    count += parts.held_out.contains(sample) && !is_marked(earlier.held_out, sample) ? 1 : 0;
  }
  return count;
}

/// Of a whole split.
double share_trained(const TrainedSamples& trained, const Samples& samples, Split split) {
  const TrainedSamples scored = describe_split(samples, split);
  const bool is_named_again =
      split == Split::test && scored.files != 0 && scored.files == trained.files;
  if (reads_files_otherwise(trained, scored) ||
      (scored.content == trained.content &&
       (is_named_again || trained.sketch.hashes.size() >= kLeastKinds))) {
    return 1 -
           static_cast<double>(count_marks(trained.held_out)) / static_cast<double>(trained.count);
  }
  return share_in(trained.sketch, samples.hashes(split).smallest());
}

std::string amount_of(double share, Split split) {
  return share == 1 ? c10::str("all of `", name_of(split), "`")
                    : c10::str("about ", std::lround(100 * share), "% of `", name_of(split), "`");
}

/// Holds a split that the data set brings to what `group` and `time` promise of a hold-out.
void check_keys(const SampleKeys& keys, Split split) {
  const auto report = [&](const char* key, const std::string& message) {
    throw SettingError(key, message,
                       "if that is meant, state `allow_overlap: true` on the data set");
  };
  const auto count_below = [](std::span<const int32_t> scored, std::span<const int32_t> trained,
                              int32_t margin) {
    const int32_t bound = trained.empty() ? 0 : std::ranges::max(trained) + margin;
    return std::ranges::count_if(scored, [&](int32_t number) { return number < bound; });
  };
  if (const int64_t count = count_below(keys.groups(split), keys.groups(Split::train), 1)) {
    report(kGroupKey, c10::str("the groups of `train` also hold ", count, " of the samples of `",
                               name_of(split), "`"));
  }
  if (const int64_t count = count_below(keys.times(split), keys.times(Split::train), 0)) {
    report(kTimeKey, c10::str("the last sample of `train` is later than ", count,
                              " of the samples of `", name_of(split), "`"));
  }
}

}  // namespace

std::string marks_of(const Holdout& parts) {
  const int64_t samples = parts.kept.split_size();
  std::string marks((samples + kMarksPerDigit - 1) / kMarksPerDigit, 0);
  for (int64_t sample = 0; sample < samples; ++sample) {
    char& bits = marks[sample / kMarksPerDigit];
    bits = static_cast<char>(bits |
                             (parts.kept.contains(sample) ? 0 : 1 << (sample % kMarksPerDigit)));
  }
  std::ranges::transform(marks, marks.begin(), [](char bits) { return kMarkDigits[bits]; });
  return marks;
}

void keep_ancestors_holdout(const Settings& settings, const Samples& samples,
                            const SavedPreprocessing& inherited, Holdout& parts,
                            std::vector<SettingIssue>& warnings) {
  const TrainedSamples own = describe_split(samples, Split::train);
  const std::vector<TrainedSamples>& history = inherited.saved.trained_on;
  // The same keys pick other samples when the labels that stratify them differ.
  for (const TrainedSamples& earlier : history) {
    if (have_same_samples(earlier, own) && earlier.holdout == holdout_keys(settings, samples) &&
        count_trained(earlier, parts) > 0 && can_adopt(earlier.held_out, samples.keys())) {
      parts = holdout_from_marks(earlier.held_out, own.count);
      warnings.push_back(
          SettingIssue::correction("dataset", "`val` held samples that an ancestor trained on"));
    }
  }
  if (!inherited.scores[Split::val]) {
    return;
  }
  for (const TrainedSamples& earlier : history) {
    if (reads_files_otherwise(earlier, own) && earlier.count != own.count) {
      throw SettingError(holdout_key(settings),
                         "the weights were trained on these files, cut into other samples, so the "
                         "part that they held out cannot be kept",
                         "give both jobs a separate `val` split");
    }
    const int64_t trained = have_same_samples(earlier, own) ? count_trained(earlier, parts) : 0;
    if (trained > 0) {
      throw SettingError(
          holdout_key(settings),
          c10::str("the weights were trained on ", trained, " of the ", parts.held_out.size(),
                   " samples that this job would validate on"),
          earlier.holdout.empty() ? "hold out the same part in the job that trained them, or give "
                                    "a separate `val` split"
                                  : "hold out what that training did: " + earlier.holdout);
    }
  }
}

void check_unseen(const Settings& settings, const Samples& samples,
                  const SavedPreprocessing& inherited, const std::optional<Holdout>& parts,
                  Split split, std::vector<SettingIssue>& warnings) {
  if (settings.get_or("dataset.allow_overlap", false)) {
    return;
  }
  const bool is_held_out = parts && split == Split::val;
  const std::string key = is_held_out ? holdout_key(settings) : key_of(split);
  const bool shares_a_file = have_a_file_in_common(settings, Split::train, split);
  const auto report = [&](const TrainedSamples& trained, double share, const std::string& message) {
    const std::string remedy =
        "score other samples; if these are meant to have been trained on, state "
        "`allow_overlap: true` on the data set";
    const bool is_a_copy = trained.files != 0 && samples.files(split) != 0 &&
                           trained.files != samples.files(split) && !shares_a_file;
    if (split != Split::test || share < kWholeShare || is_a_copy) {
      throw SettingError(key, message, remedy);
    }
    warnings.push_back({false, key, message + ", so its row is marked `trained_on_test`", remedy,
                        SettingIssue::Kind::trained_on_test});
  };
  TrainedSamples own = describe_split(samples, Split::train);
  if (inherited.trains && !is_held_out) {
    own.sketch = samples.hashes(Split::train).sketch(kComparedHashes);
    const double share = share_trained(own, samples, split);
    if (split != Split::test || share < kWholeShare) {
      check_keys(samples.keys(), split);
    }
    if (share > 0) {
      report(own, share, amount_of(share, split) + " is in `train` too");
    }
  }
  for (const TrainedSamples& earlier : inherited.saved.trained_on) {
    // keep_ancestors_holdout() has compared these by their places, which is exact.
    if (is_held_out && earlier.content == own.content) {
      continue;
    }
    const double share =
        is_held_out
            ? share_in(earlier.sketch, samples.hashes(Split::train).smallest(&parts->held_out))
            : share_trained(earlier, samples, split);
    if (share > 0) {
      report(earlier, share, "the weights were trained on " + amount_of(share, split));
    }
  }
}

std::vector<TrainedSamples> training_history(const Settings& settings, const Samples& samples,
                                             const SavedPreprocessing& inherited,
                                             const std::optional<Holdout>& parts) {
  std::vector<TrainedSamples> history = inherited.saved.trained_on;
  if (!inherited.trains || samples.count(Split::train) == 0) {
    return history;
  }
  TrainedSamples own = describe_split(samples, Split::train);
  own.sketch = samples.hashes(Split::train).sketch(kRecordedHashes, parts ? &parts->kept : nullptr);
  if (parts) {
    own.holdout = holdout_keys(settings, samples);
    own.held_out = marks_of(*parts);
  }
  // This job trains on all that an ancestor did of the same samples.
  std::erase_if(history, [&](const TrainedSamples& earlier) {
    return earlier.content == own.content && earlier.files == own.files &&
           earlier.reading == own.reading;
  });
  history.push_back(std::move(own));
  return history;
}

}  // namespace packrun::worker
