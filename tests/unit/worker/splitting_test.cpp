#include "runner/worker/data/splitting.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

using Indices = std::vector<int64_t>;

Indices members_of(const SampleSet& set) {
  Indices members(set.size());
  std::iota(members.begin(), members.end(), 0);
  set.look_up(members);
  return members;
}

Settings fold_of(int64_t folds, int64_t fold, int64_t seed = 0) {
  return Settings(
      {{"dataset.folds", {folds}}, {"dataset.fold", {fold}}, {"dataset.split_seed", {seed}}});
}

Settings fraction_of(double fraction, int64_t seed = 0) {
  return Settings({{"dataset.val_fraction", {fraction}}, {"dataset.split_seed", {seed}}});
}

/// Groups of very unequal sizes, tied times and unbalanced classes, in no order.
struct RandomTable {
  explicit RandomTable(unsigned seed) {
    std::mt19937 random(seed);
    const size_t rows = 10 + random() % 150;
    const size_t kinds = 2 + random() % rows;
    const size_t moments = 2 + random() % rows;
    std::map<size_t, int32_t> numbers;
    for (size_t row = 0; row < rows; ++row) {
      const size_t group = random() % (1 + random() % kinds);
      groups.push_back(numbers.try_emplace(group, numbers.size()).first->second);
      times.push_back(static_cast<int32_t>(random() % moments));
      classes.push_back(static_cast<float>(random() % (1 + random() % 3)));
    }
    requests.push_back({fraction_of(0.1 * static_cast<double>(1 + seed % 8), seed)});
    const int64_t folds = 2 + seed % 5;
    requests.emplace_back();
    for (int64_t fold = 0; fold < folds; ++fold) {
      requests.back().push_back(fold_of(folds, fold, seed));
    }
  }

  std::vector<float> classes;
  std::vector<int32_t> groups;
  std::vector<int32_t> times;
  std::vector<std::vector<Settings>> requests;  ///< a fraction, and all the folds
};

std::set<int32_t> keys_in(const SampleSet& part, std::span<const int32_t> keys) {
  std::set<int32_t> found;
  for (const int64_t sample : members_of(part)) {
    found.insert(keys[sample]);
  }
  return found;
}

/// False if there are too few groups or times for the request.
bool check_holdouts(const std::vector<Settings>& request, const SampleTraits& samples) {
  std::vector<int> uses(samples.count);
  for (const Settings& settings : request) {
    std::optional<Holdout> parts;
    try {
      parts = choose_holdout(settings, samples);
    } catch (const SettingError&) {
      return false;
    }
    const auto& [kept, held_out] = parts.value();
    REQUIRE(kept.size() > 0);
    REQUIRE(held_out.size() > 0);
    if (!samples.groups.empty()) {
      const std::set<int32_t> trained = keys_in(kept, samples.groups);
      REQUIRE(std::ranges::none_of(keys_in(held_out, samples.groups),
                                   [&](int32_t group) { return trained.contains(group); }));
    }
    if (samples.times.empty()) {
      REQUIRE(kept.size() + held_out.size() == samples.count);
    } else {
      REQUIRE(*keys_in(kept, samples.times).rbegin() < *keys_in(held_out, samples.times).begin());
    }
    for (const int64_t sample : members_of(held_out)) {
      ++uses[sample];
    }
  }
  REQUIRE(std::ranges::max(uses) == 1);
  REQUIRE((request.size() == 1 || !samples.times.empty() || std::ranges::min(uses) == 1));
  return true;
}

TEST_CASE("no group is on both sides, and validation is always later than training") {
  constexpr unsigned kTables = 300;
  unsigned checked = 0;
  for (unsigned seed = 0; seed < kTables; ++seed) {
    CAPTURE(seed);
    const RandomTable table(seed);
    const int64_t count = std::ssize(table.groups);
    SampleLabels labels;
    labels.add(table.classes);
    const SampleLabels* classes = seed % 2 == 0 ? &labels : nullptr;
    for (const std::vector<Settings>& request : table.requests) {
      const size_t parts = std::max<size_t>(request.size(), 2);
      const size_t moments = std::set(table.times.begin(), table.times.end()).size();
      CHECK(check_holdouts(request, {count, classes, table.groups}) ==
            (std::set(table.groups.begin(), table.groups.end()).size() >= parts));
      CHECK(check_holdouts(request, {count, classes, {}, table.times}) ==
            (moments > request.size()));
      checked += check_holdouts(request, {count, classes, table.groups, table.times}) ? 1 : 0;
    }
  }
  CHECK(checked > kTables);
}

TEST_CASE("folds of groups are even in size and in classes, and follow the seed") {
  std::vector<int32_t> groups;
  std::vector<float> classes;
  for (int32_t group = 0; group < 100; ++group) {
    groups.insert(groups.end(), 5 + group % 11, group);
    classes.resize(groups.size(), group % 10 == 0 ? 1 : 0);
  }
  SampleLabels labels;
  labels.add(classes);
  const SampleTraits samples{std::ssize(groups), &labels, groups};
  const auto held_out = [&](const Settings& settings) {
    return members_of(choose_holdout(settings, samples).value().held_out);
  };
  for (const Settings& settings : {fold_of(5, 0), fold_of(5, 4), fraction_of(0.2)}) {
    const Indices part = held_out(settings);
    CHECK(std::abs(std::ssize(part) - samples.count / 5) <= 20);
    CHECK(std::ranges::any_of(part, [&](int64_t sample) { return classes[sample] == 1; }));
  }
  CHECK(held_out(fold_of(5, 0, 1)) != held_out(fold_of(5, 0, 2)));
}

TEST_CASE("labels keep their values when one does not fit in a byte") {
  for (const float odd : {255.0F, 256.0F, -100.0F, 0.5F}) {
    const std::vector<float> given{3, 0, odd, 7};
    SampleLabels labels(given.size());
    for (const float& label : given) {
      labels.add({&label, 1});
    }
    std::vector<float> found;
    labels.visit_all([&](float label) { found.push_back(label); });
    CHECK(found == given);
    CHECK(labels.size() == given.size());
    CHECK(labels[2] == odd);
  }
}

TEST_CASE("a set of samples finds its members in any order") {
  std::mt19937 random(0);
  Indices members;
  const SampleSet set(5000, [&](int64_t sample) {
    const bool is_member = (sample < 700 || sample > 2000) && random() % 3 == 0;
    members.insert(members.end(), is_member ? 1 : 0, sample);
    return is_member;
  });
  CHECK(members_of(set) == members);
  Indices places(members.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, random);
  Indices found = places;
  set.look_up(found);
  CHECK(std::ranges::equal(found, places, {}, {}, [&](int64_t place) { return members[place]; }));
}

}  // namespace
}  // namespace packrun::worker
