#include "runner/worker/data/splitting.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

/// One of `folds`, or if there are none, `wanted` samples.
struct Request {
  int64_t folds = 0;
  int64_t fold = 0;
  int64_t wanted = 0;
  uint64_t key = 0;  ///< of the shuffle

  std::string needs() const {
    return folds > 0 ? fmt::format("{} folds need", folds) : "`val_fraction` needs";
  }
};

/// Without classes, all are 0.
float class_of(const SampleTraits& samples, int64_t sample) {
  return samples.classes == nullptr || samples.classes->size() == 0 ? 0
                                                                    : (*samples.classes)[sample];
}

template <typename Predicate>
Holdout hold_out_where(int64_t samples, const Predicate& is_held_out) {
  return {{samples, [&](int64_t sample) { return !is_held_out(sample); }}, {samples, is_held_out}};
}

/// Lines the samples up at random with each class together, so that evenly spaced picks are
/// stratified.
Holdout hold_out_samples(const Request& request, const SampleTraits& samples) {
  const int64_t count = samples.count;
  std::map<float, int64_t> next_places;
  for (int64_t sample = 0; sample < count; ++sample) {
    ++next_places[class_of(samples, sample)];
  }
  int64_t first = 0;
  for (auto& [label, place] : next_places) {
    first += std::exchange(place, first);
  }
  std::vector<bool> is_picked(count);
  for (int64_t position = 0; position < count; ++position) {
    const int64_t sample = kernels::permute(request.key, count, position);
    const int64_t place = next_places[class_of(samples, sample)]++;
    is_picked[sample] = request.folds > 0
                            ? place % request.folds == request.fold
                            : place * request.wanted % count + request.wanted >= count;
  }
  return hold_out_where(count, [&](int64_t sample) -> bool { return is_picked[sample]; });
}

/// The classes of each group's samples, in order.
class GroupLabels {
 public:
  explicit GroupLabels(const SampleTraits& samples)
      : starts_(std::ranges::max(samples.groups) + 2), labels_(samples.count) {
    for (const int32_t group : samples.groups) {
      ++starts_[group];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t sample = 0; sample < samples.count; ++sample) {
      labels_[--starts_[samples.groups[sample]]] = class_of(samples, sample);
    }
    for (int64_t group = 0; group < count(); ++group) {
      std::sort(labels_.begin() + starts_[group], labels_.begin() + starts_[group + 1]);
    }
  }

  int64_t count() const { return std::ssize(starts_) - 1; }
  std::span<const float> all() const { return labels_; }
  std::span<const float> of(int64_t group) const {
    return all().subspan(starts_[group], starts_[group + 1] - starts_[group]);
  }

  /// Calls `visit(label, count)` for each class of the group.
  template <typename Visit>
  void count_classes(int64_t group, const Visit& visit) const {
    for (std::span<const float> rest = of(group); !rest.empty();) {
      const int64_t alike = std::ranges::upper_bound(rest, rest.front()) - rest.begin();
      visit(rest.front(), alike);
      rest = rest.subspan(alike);
    }
  }

 private:
  std::vector<int32_t> starts_;
  std::vector<float> labels_;
};

/// Large groups come first, so that small ones can even the parts out. Sizes count only roughly,
/// or the seed would have nothing to choose.
std::vector<int32_t> order_groups(const GroupLabels& groups, uint64_t key) {
  std::vector<int32_t> order(groups.count());
  for (int64_t position = 0; position < groups.count(); ++position) {
    order[position] = static_cast<int32_t>(kernels::permute(key, groups.count(), position));
  }
  std::ranges::stable_sort(order, std::greater<>(), [&](int32_t group) {
    return std::bit_width(groups.of(group).size()) / 2;
  });
  return order;
}

/// Gives each group to the part where it adds least to the sum of the squares of the classes'
/// shares. That sum is smallest if each part has of every class what its weight says.
std::vector<int32_t> deal_groups(const GroupLabels& groups, const std::vector<int64_t>& weights,
                                 uint64_t key) {
  struct Tally {
    int64_t total = 0;
    std::vector<int64_t> by_part;
  };
  std::map<float, Tally> classes;
  for (const float label : groups.all()) {
    Tally& tally = classes[label];
    ++tally.total;
    tally.by_part.resize(weights.size());
  }
  std::vector<int32_t> parts(groups.count());
  std::vector<int64_t> sizes(weights.size());
  std::vector<std::pair<double, int64_t>> costs(weights.size());
  int64_t spare_groups = groups.count() - std::ssize(weights);
  for (const int32_t group : order_groups(groups, key)) {
    for (size_t part = 0; part < weights.size(); ++part) {
      const bool is_closed = spare_groups == 0 && sizes[part] > 0;
      costs[part] = {is_closed ? std::numeric_limits<double>::infinity() : 0, sizes[part]};
    }
    groups.count_classes(group, [&](float label, int64_t count) {
      const Tally& tally = classes.at(label);
      for (size_t part = 0; part < weights.size(); ++part) {
        costs[part].first += static_cast<double>(count * (2 * tally.by_part[part] + count)) /
                             static_cast<double>(tally.total * weights[part]);
      }
    });
    const auto part = static_cast<int32_t>(std::ranges::min_element(costs) - costs.begin());
    groups.count_classes(
        group, [&](float label, int64_t count) { classes.at(label).by_part[part] += count; });
    spare_groups -= sizes[part] > 0 ? 1 : 0;
    sizes[part] += std::ssize(groups.of(group));
    parts[group] = part;
  }
  return parts;
}

Holdout hold_out_groups(const Request& request, const SampleTraits& samples) {
  const GroupLabels groups(samples);
  const std::vector<int64_t> weights =
      request.folds > 0 ? std::vector<int64_t>(request.folds, 1)
                        : std::vector{request.wanted, samples.count - request.wanted};
  if (groups.count() < std::ssize(weights)) {
    throw SettingError(kGroupKey, fmt::format("{} at least {} groups, and `train` has {}",
                                              request.needs(), weights.size(), groups.count()));
  }
  const std::vector<int32_t> parts = deal_groups(groups, weights, request.key);
  return hold_out_where(
      samples.count, [&](int64_t sample) { return parts[samples.groups[sample]] == request.fold; });
}

/// Folds are those of scikit-learn's TimeSeriesSplit, but that a cut moves to where the time
/// changes. A group is held out whole, by the time of its first sample.
Holdout hold_out_latest(const Request& request, const SampleTraits& samples) {
  constexpr int32_t kNever = std::numeric_limits<int32_t>::max();
  std::vector<int32_t> starts(samples.groups.empty() ? 0 : std::ranges::max(samples.groups) + 1,
                              kNever);
  for (size_t sample = 0; sample < samples.groups.size(); ++sample) {
    int32_t& start = starts[samples.groups[sample]];
    start = std::min(start, samples.times[sample]);
  }
  const auto start_of = [&](int64_t sample) {
    return starts.empty() ? samples.times[sample] : starts[samples.groups[sample]];
  };
  std::vector<int32_t> sorted(samples.count);
  for (int64_t sample = 0; sample < samples.count; ++sample) {
    sorted[sample] = start_of(sample);
  }
  std::ranges::sort(sorted);
  // Where in `sorted` a new time begins.
  std::vector<int32_t> changes;
  for (int32_t place = 1; place < samples.count; ++place) {
    if (sorted[place] != sorted[place - 1]) {
      changes.push_back(place);
    }
  }
  const int64_t cuts = std::max<int64_t>(request.folds, 1);
  if (std::ssize(changes) < cuts) {
    throw SettingError(
        kTimeKey,
        fmt::format("{} at least {} different times{}, and `train` has {}", request.needs(),
                    cuts + 1, starts.empty() ? "" : " at which a group starts", changes.size() + 1),
        starts.empty() ? "" : "to validate on later samples of the same groups, remove `group`");
  }
  const int64_t size = request.folds > 0 ? samples.count / (cuts + 1) : request.wanted;
  std::vector<int32_t> cut_times;
  auto earliest = changes.begin();
  for (int64_t left = cuts; left > 0; --left) {
    const int64_t ideal = samples.count - left * size;
    auto change = std::lower_bound(earliest, changes.end() - left, ideal);
    if (change != earliest && ideal - change[-1] <= *change - ideal) {
      --change;
    }
    cut_times.push_back(sorted[*change]);
    earliest = change + 1;
  }
  cut_times.push_back(kNever);
  const int32_t begin = cut_times[request.fold];
  const int32_t end = cut_times[request.fold + 1];
  return {{samples.count, [&](int64_t sample) { return samples.times[sample] < begin; }},
          {samples.count,
           [&](int64_t sample) { return start_of(sample) >= begin && start_of(sample) < end; }}};
}

}  // namespace

std::optional<Holdout> choose_holdout(const Settings& settings, const SampleTraits& samples) {
  Request request{
      .key = kernels::mix(static_cast<uint64_t>(settings.get<int64_t>("dataset.split_seed")), 1)};
  if (settings.has("dataset.fold")) {
    request.folds = settings.get<int64_t>("dataset.folds");
    request.fold = settings.get<int64_t>("dataset.fold");
    if (request.folds > samples.count) {
      throw SettingError("dataset.folds",
                         fmt::format("{} at least as many samples, and `train` has {}",
                                     request.needs(), samples.count));
    }
  } else if (const auto fraction = settings.get<double>("dataset.val_fraction"); fraction > 0) {
    request.wanted = std::llround(fraction * static_cast<double>(samples.count));
    if (request.wanted == 0 || request.wanted == samples.count) {
      throw SettingError(
          "dataset.val_fraction",
          fmt::format("a `val_fraction` of {} of {} training samples leaves `{}` empty",
                      canonical_json({fraction}), samples.count,
                      request.wanted == 0 ? "val" : "train"));
    }
  } else {
    return std::nullopt;
  }
  if (samples.times.empty()) {
    return samples.groups.empty() ? hold_out_samples(request, samples)
                                  : hold_out_groups(request, samples);
  }
  return hold_out_latest(request, samples);
}

}  // namespace packrun::worker
