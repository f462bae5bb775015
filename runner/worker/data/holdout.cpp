#include "runner/worker/data/holdout.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plan/setting_error.h"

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
        c10::str(folds, " folds need at least as many samples, and `train` has ", samples));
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
        c10::str("a `val_fraction` of ", canonical_json({fraction}), " of ", samples,
                 " training samples leaves `", count == 0 ? "val" : "train", "` empty"));
  }
  int64_t credit = 0;
  return pick_samples(settings, samples, labels, [&] {
    credit = credit % samples + count;
    return credit >= samples;
  });
}

/// The key that asks for a hold-out.
const char* holdout_key(const Settings& settings) {
  return settings.has("dataset.fold") ? "dataset.fold" : "dataset.val_fraction";
}

/// All the keys that choose it, as a manifest spells them.
std::string holdout_keys(const Settings& settings) {
  const auto spelt = [&](const std::string& key) {
    return key + ": " + canonical_json(settings.at("dataset." + key));
  };
  return (settings.has("dataset.fold") ? spelt("folds") + ", " + spelt("fold")
                                       : spelt("val_fraction")) +
         ", " + spelt("split_seed");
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
  Holdout parts;
  for (int64_t sample = 0; sample < samples; ++sample) {
    (is_marked(marks, sample) ? parts.held_out : parts.kept).push_back(sample);
  }
  return parts;
}

std::vector<uint64_t> hashes_at(const Samples& samples, const std::vector<int64_t>& indices) {
  std::vector<uint64_t> hashes;
  hashes.reserve(indices.size());
  for (const int64_t index : indices) {
    hashes.push_back(samples.hashes(Split::train)[index]);
  }
  return hashes;
}

TrainedSamples describe_split(const Samples& samples, Split split) {
  return {.content = hash_of_samples(samples.hashes(split)),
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
  return std::ranges::count_if(
      parts.held_out, [&](int64_t sample) { return !is_marked(earlier.held_out, sample); });
}

/// Of a whole split.
double share_trained(const TrainedSamples& trained, const Samples& samples, Split split) {
  const TrainedSamples scored = describe_split(samples, split);
  if (reads_files_otherwise(trained, scored) ||
      (scored.content == trained.content && trained.sketch.hashes.size() >= kLeastKinds)) {
    return 1 -
           static_cast<double>(count_marks(trained.held_out)) / static_cast<double>(trained.count);
  }
  return share_in(trained.sketch, samples.hashes(split));
}

std::string amount_of(double share, Split split) {
  return share == 1 ? c10::str("all of `", name_of(split), "`")
                    : c10::str("about ", std::lround(100 * share), "% of `", name_of(split), "`");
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
    throw SettingError("dataset." + key, "the data set has both a `val` split and `" + key + "`",
                       "remove one of them");
  }
  return has_fold ? hold_out_fold(settings, samples, labels)
                  : hold_out_fraction(settings, samples, labels);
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

void keep_ancestors_holdout(const Settings& settings, const Samples& samples,
                            const SavedPreprocessing& inherited, Holdout& parts,
                            std::vector<SettingIssue>& warnings) {
  const TrainedSamples own = describe_split(samples, Split::train);
  const std::vector<TrainedSamples>& history = inherited.saved.trained_on;
  // The same keys pick other samples when the labels that stratify them differ.
  for (const TrainedSamples& earlier : history) {
    if (have_same_samples(earlier, own) && earlier.holdout == holdout_keys(settings) &&
        count_trained(earlier, parts) > 0) {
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
  const auto report = [&](double share, const std::string& message) {
    const char* remedy =
        "score other samples; if these are meant to have been trained on, state "
        "`allow_overlap: true` on the data set";
    if (split != Split::test || share < kWholeShare) {
      throw SettingError(key, message, remedy);
    }
    warnings.push_back({false, key, message, remedy});
  };
  TrainedSamples own = describe_split(samples, Split::train);
  if (inherited.trains && !is_held_out) {
    own.sketch = sketch_of(samples.hashes(Split::train), kComparedHashes);
    if (const double share = share_trained(own, samples, split); share > 0) {
      report(share, amount_of(share, split) + " is in `train` too");
    }
  }
  for (const TrainedSamples& earlier : inherited.saved.trained_on) {
    // keep_ancestors_holdout() has compared these by their places, which is exact.
    if (is_held_out && earlier.content == own.content) {
      continue;
    }
    const double share = is_held_out ? share_in(earlier.sketch, hashes_at(samples, parts->held_out))
                                     : share_trained(earlier, samples, split);
    if (share > 0) {
      report(share, "the weights were trained on " + amount_of(share, split));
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
  own.sketch = sketch_of(parts ? hashes_at(samples, parts->kept) : samples.hashes(Split::train),
                         kRecordedHashes);
  if (parts) {
    own.holdout = holdout_keys(settings);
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
