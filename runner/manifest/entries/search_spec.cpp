#include "runner/manifest/entries/search_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

// Not a half, so that real numbers drawn for a key that takes whole ones do not pass by luck.
constexpr double kTypicalFraction = 0.4671;

int64_t read_whole_number(const Member& member, int64_t least, int64_t most) {
  const std::optional<int64_t> number = parse_integer(member.value->text);
  if (!number || *number < least || *number > most) {
    throw wrong_value(*member.value, "sweep.search." + member.key,
                      fmt::format("a whole number (at least {} and at most {})", least, most));
  }
  return *number;
}

Value typical_value(const SearchedKey& key) {
  if (key.distribution == "choice") {
    return key.low;
  }
  const bool is_log = key.distribution.starts_with("log_");
  if (key.low.is<int64_t>()) {
    const int64_t low = key.low.as<int64_t>();
    const int64_t high = key.high.as<int64_t>();
    const auto in_ratio = [&] {
      return static_cast<int64_t>(std::sqrt(static_cast<double>(low) * static_cast<double>(high)));
    };
    return {is_log ? std::clamp(in_ratio(), low, high) : std::midpoint(low, high)};
  }
  const double low = key.low.as<double>();
  const double high = key.high.as<double>();
  // Placeholders' ids are made of it, so it takes only operations that are the same everywhere.
  const double middle = is_log ? std::sqrt(low) * std::sqrt(high) : high;
  return {std::fma(kTypicalFraction, middle, std::fma(-kTypicalFraction, low, low))};
}

}  // namespace

const std::vector<std::string>& sampler_names() {
  static const Names names{"tpe", "gp", "cmaes"};
  return names;
}

bool SearchSpec::read_option(const Member& member) {
  const Node& node = *member.value;
  const std::string key = "sweep.search." + member.key;
  if (member.key == "samples" || member.key == "parallel") {
    (member.key == "samples" ? samples : parallel) =
        static_cast<size_t>(read_whole_number(member, 1, kMaxJobs));
  } else if (member.key == "seed" && node.kind != Kind::mapping) {
    // With a distribution, `seed` is the jobs' own. NumPy takes 32 bits.
    seed = read_whole_number(member, 0, std::numeric_limits<uint32_t>::max());
  } else if (member.key == "sampler") {
    sampler = read_text(node, key);
    sampler_place = node.place;
    if (std::ranges::count(sampler_names(), sampler) == 0) {
      throw wrong_value(node, key, listed(sampler_names(), "or"),
                        sampler == "random" ? "'sweep.random' draws at random"
                                            : suggest(lower_case(sampler), sampler_names()));
    }
  } else if (member.key == "metric") {
    metric = read_text(node, key);
    metric_place = node.place;
    check_direction(node);
  } else if (member.key == "mean_over") {
    for (const NodePtr& item : items_of(member.value)) {
      mean_over.push_back({read_text(*item, key), item->place});
    }
  } else if (member.key == "across") {
    across = read_across(member.value, key);
  } else {
    return false;
  }
  return true;
}

void SearchSpec::add(SearchedKey key) {
  typical.push_back(typical_value(key));
  current = typical;
  space.push_back(std::move(key));
}

std::vector<Draw> SearchSpec::trial_draws() const {
  std::vector<Draw> draws{typical};
  const auto add_bounds = [&](Draw draw) {
    for (const Value SearchedKey::*bound : {&SearchedKey::low, &SearchedKey::high}) {
      for (size_t key = 0; key < space.size(); ++key) {
        if (space[key].distribution != "choice") {
          draw[key] = space[key].*bound;
        }
      }
      if (draw != draws.back()) {
        draws.push_back(draw);
      }
    }
  };
  add_bounds(typical);
  for (size_t key = 0; key < space.size(); ++key) {
    const int64_t last = space[key].distribution == "choice" ? space[key].high.as<int64_t>() : 0;
    for (int64_t choice = space[key].is_range ? std::max<int64_t>(last, 1) : 1; choice <= last;
         ++choice) {
      Draw draw = typical;
      draw[key] = {choice};
      add_bounds(std::move(draw));
    }
  }
  return draws;
}

bool SearchSpec::holds(const Draw& draw) const {
  return std::ranges::equal(draw, space, [](const Value& value, const SearchedKey& key) {
    if (key.low.is<int64_t>()) {
      return value.is<int64_t>() && value.as<int64_t>() >= key.low.as<int64_t>() &&
             value.as<int64_t>() <= key.high.as<int64_t>();
    }
    return value.is<double>();
  });
}

bool SearchSpec::averages(std::string_view key) const {
  return key == "seed" || key == "dataset.fold" || key == "dataset.split_seed" ||
         std::ranges::any_of(mean_over, [&](const Best::Key& each) { return each.covers(key); });
}

}  // namespace packrun::manifest
