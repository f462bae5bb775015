#include "runner/manifest/entries/axis.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/hash.h"

namespace packrun::manifest {
namespace {

constexpr int kFractionBits = 53;
constexpr int kLeastDigits = 6;
constexpr int kMostDigits = 17;

/// low * (high / low) ^ fraction, where `bits` are the fraction's binary digits. Unlike pow(),
/// sqrt() gives the same in every library.
double between_in_ratio(double low, double high, uint64_t bits) {
  double value = low;
  double factor = std::sqrt(high) / std::sqrt(low);
  for (int digit = 0; digit < kFractionBits; ++digit, bits <<= 1) {
    value *= bits >> 63 != 0 ? factor : 1;
    factor = std::sqrt(factor);
  }
  return value;
}

/// Six digits, or more if the bounds are close, so that a table shows the value exactly.
std::string rounded(double value, double low, double high) {
  const double size = std::max(std::abs(low), std::abs(high));
  int digits = kLeastDigits;
  double width = (high - low) * 10;
  while (width < size && digits < kMostDigits) {
    width *= 10;
    ++digits;
  }
  const double near = parse_real(fmt::format("{:.{}g}", value, digits)).value_or(value);
  return fmt::format("{}", std::clamp(near, low, high));
}

/// The random numbers of one key of `sweep.random`. Each depends on the seed, the key and its own
/// index, and on nothing else in the sweep. Job ids are made of them, so they never change: they
/// use integer arithmetic and correctly rounded operations alone, and no library's distributions or
/// logarithms.
class Draws {
 public:
  Draws(int64_t seed, std::string_view key)
      : stream_(std::stoull(stable_hash(fmt::format("{}:{}", seed, key)), nullptr, 16)) {}

  /// From 0 to `count` - 1.
  size_t choice(size_t sample, size_t count) const { return bits(sample) % count; }

  // For all of these `low` is below `high`, and both can be drawn. For log_*, `low` is above 0.

  int64_t integer(size_t sample, int64_t low, int64_t high) const {
    const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
    const uint64_t offset = count == 0 ? bits(sample) : bits(sample) % count;  // 0 stands for 2^64
    return static_cast<int64_t>(static_cast<uint64_t>(low) + offset);
  }

  int64_t log_integer(size_t sample, int64_t low, int64_t high) const {
    const auto top = static_cast<double>(high);
    const double value = between_in_ratio(static_cast<double>(low), top + 1, bits(sample));
    return value >= top ? high : std::max(low, static_cast<int64_t>(value));
  }

  std::string uniform(size_t sample, double low, double high) const {
    const double fraction =
        std::ldexp(static_cast<double>(bits(sample) >> (64 - kFractionBits)), -kFractionBits);
    // Spelt out, because a compiler fuses a * b + c on some processors only.
    return rounded(std::fma(fraction, high, std::fma(-fraction, low, low)), low, high);
  }

  std::string log_uniform(size_t sample, double low, double high) const {
    return rounded(between_in_ratio(low, high, bits(sample)), low, high);
  }

 private:
  // SplitMix64.
  uint64_t bits(size_t sample) const {
    uint64_t state = stream_ + (uint64_t{sample} + 1) * 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    return state ^ (state >> 31);
  }

  uint64_t stream_;
};

// A plugin is looked up once for an assignment, so it cannot vary within one.
bool names_plugin(std::string_view key) {
  return key == "model" || key == "dataset" || key.ends_with(".plugin") || key.ends_with(".python");
}

template <typename Number>
std::array<Number, 2> read_pair(const Member& pair, const std::string& expected,
                                std::optional<Number> (*parse)(std::string_view),
                                const std::string& example) {
  const Node& node = *pair.value;
  if (node.items.size() != 2) {
    throw wrong_value(node, pair.key, expected, example);
  }
  std::array<Number, 2> ends{};
  for (size_t i = 0; i < ends.size(); ++i) {
    const std::optional<Number> number = parse(node.items[i]->text);
    if (!number) {
      throw wrong_value(*node.items[i], pair.key, expected, example);
    }
    ends[i] = *number;
  }
  return ends;
}

Series read_range(const Member& range) {
  const std::string example = "{range: [0, 3]} gives 0, 1 and 2";
  Node bounds = *range.value;
  int64_t step = 1;
  if (bounds.items.size() == 3) {
    step = parse_integer(bounds.items.back()->text).value_or(0);
    if (step == 0) {
      throw wrong_value(*bounds.items.back(), "the step of a range", "a whole number other than 0",
                        "{range: [16, 65, 16]} gives 16, 32, 48 and 64");
    }
    bounds.items.pop_back();
  }
  const auto ends = read_pair({range.key, range.place, std::make_shared<Node>(std::move(bounds))},
                              "[FIRST, END], two whole numbers", parse_integer, example);
  if (step > 0 ? ends[1] <= ends[0] : ends[1] >= ends[0]) {
    throw ManifestError{range.value->place, "this range is empty", "END is left out: " + example};
  }
  // Unsigned, since the distance between two int64 need not be one.
  const auto first = static_cast<uint64_t>(ends[0]);
  const auto stride = static_cast<uint64_t>(step);
  const uint64_t distance = static_cast<uint64_t>(ends[1]) - first;
  const uint64_t count = (step > 0 ? (distance - 1) / stride : (-distance - 1) / -stride) + 1;
  return {
      [=](size_t index) { return std::to_string(static_cast<int64_t>(first + index * stride)); },
      {.count = std::min<uint64_t>(count, kMaxJobs + 1)}};
}

template <typename Number>
std::array<Number, 2> read_bounds(const Member& distribution, const std::string& expected,
                                  std::optional<Number> (*parse)(std::string_view)) {
  const auto bounds =
      read_pair(distribution, "[LOW, HIGH], " + expected, parse,
                "'integer' draws whole numbers, 'uniform' any, and 'choice' from a list");
  if (bounds[1] <= bounds[0]) {
    throw ManifestError{
        distribution.value->place,
        "the first bound of " + in_quotes(distribution.key) + " must be below the second",
        "write [LOW, HIGH]; a fixed value goes outside the sweep"};
  }
  if (distribution.key.starts_with("log_") && bounds[0] <= 0) {
    throw ManifestError{distribution.value->place,
                        "the bounds of " + in_quotes(distribution.key) + " must be above 0",
                        "they are the values themselves and not exponents, as in [1e-5, 1e-1]"};
  }
  return bounds;
}

std::function<std::string(size_t)> read_numbers(const Member& distribution, const Draws& draws) {
  const bool is_log = distribution.key.starts_with("log_");
  if (distribution.key.ends_with("integer")) {
    const auto draw = is_log ? &Draws::log_integer : &Draws::integer;
    return [=, bounds = read_bounds(distribution, "two whole numbers", parse_integer)](size_t i) {
      return std::to_string((draws.*draw)(i, bounds[0], bounds[1]));
    };
  }
  const auto draw = is_log ? &Draws::log_uniform : &Draws::uniform;
  return [=, bounds = read_bounds(distribution, "two numbers", parse_real)](size_t i) {
    return (draws.*draw)(i, bounds[0], bounds[1]);
  };
}

const Member* find_distribution(const Node& node) {
  const auto found =
      std::ranges::find_first_of(node.members, distribution_names(), {}, &Member::key);
  return found == node.members.end() ? nullptr : &*found;
}

const Member& only_distribution(const Node& node, const std::string& key) {
  const std::string names = "the distributions are " + listed(distribution_names(), "and");
  if (node.members.empty()) {
    throw wrong_value(node, key, "a distribution",
                      "write {choice: [A, B]} or {uniform: [LOW, HIGH]}; " + names);
  }
  if (node.members.size() > 1) {
    throw ManifestError{node.place, "a distribution takes no other key", names};
  }
  const Member& distribution = node.members.front();
  if (find_distribution(node) == nullptr) {
    throw ManifestError{distribution.place, in_quotes(distribution.key) + " is not a distribution",
                        suggest(distribution.key, distribution_names(), names)};
  }
  return distribution;
}

/// With every digit, and a real number never as a whole one.
std::string drawn_text(const Value& number) {
  const std::string text = canonical_json(number);
  return number.is<double>() && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

/// Makes the axis take the value of its list or range that `choose` names for each sample.
void choose_for_samples(Axis& axis, size_t samples, const std::function<size_t(size_t)>& choose) {
  axis.stride.count = samples;
  axis.choose = choose;
  if (Assignments& only = axis.values.front(); !only.empty() && only.front().series) {
    auto& text_at = only.front().series->text_at;
    text_at = [choose, of_range = text_at](size_t sample) { return of_range(choose(sample)); };
  }
}

}  // namespace

const Assignments& Axis::at(size_t point) const {
  const size_t index = stride.index_at(point);
  return values.size() == 1 ? values.front() : values[choose ? choose(index) : index];
}

const std::vector<std::string>& distribution_names() {
  static const Names names{"uniform", "log_uniform", "integer", "log_integer", "choice"};
  return names;
}

bool AxisReader::nests_keys(const Node& node, bool is_random) {
  // Under `random`, a list can only be the bounds of a distribution, perhaps a misspelt one.
  const bool holds_bounds =
      is_random && node.members.size() == 1 && node.members.front().value->kind == Kind::list;
  return !node.members.empty() && !holds_bounds && find_distribution(node) == nullptr &&
         node.find("range") == nullptr && node.find("glob") == nullptr;
}

Axis AxisReader::read_values(const KeyPath& path, const NodePtr& node,
                             std::string_view section) const {
  if (const Member* distribution = find_distribution(*node)) {
    throw ManifestError{
        distribution->place,
        in_quotes(distribution->key) + " is only for sweep.random or sweep.search",
        "write sweep: {random: {samples: 20, KEY: {" + distribution->key + ": [...]}}}"};
  }
  if (node->members.size() > 1) {
    throw ManifestError{node->place, "an axis with 'range' or 'glob' takes no other key"};
  }
  if (const Member* range = node->find("range")) {
    return series(path, range->value->place, read_range(*range));
  }
  if (const Member* glob = node->find("glob")) {
    const Node& pattern = *glob->value;
    read_text(pattern, "glob");
    std::vector<NodePtr> values;
    for (Path& match : match_files(pattern, paths)) {
      values.push_back(std::make_shared<Node>(
          Node{Kind::scalar, pattern.place, std::move(match.written), std::move(match.resolved)}));
    }
    return listing(path, values);
  }
  if (node->kind == Kind::scalar || node->kind == Kind::invalid) {
    return listing(path, {node});
  }
  if (node->items.empty()) {
    throw wrong_value(*node, std::string(section) + "." + path.dotted,
                      "a list of values, {range: [FIRST, END]} or {glob: PATTERN}");
  }
  return listing(path, node->items);
}

Axis AxisReader::read_distribution(const KeyPath& path, const Node& node, int64_t seed,
                                   size_t samples) const {
  const std::string name = "sweep.random." + path.dotted;
  const Member& distribution = only_distribution(node, name);
  const Draws draws(seed, path.dotted);
  if (distribution.key != "choice") {
    return series(path, distribution.value->place,
                  {read_numbers(distribution, draws), {.count = samples}});
  }
  Axis axis = read_values(path, distribution.value, "sweep.random");
  choose_for_samples(axis, samples, [draws, count = axis.stride.count](size_t sample) {
    return draws.choice(sample, count);
  });
  return axis;
}

Axis AxisReader::read_searched(const KeyPath& path, const Node& node, SearchSpec& search) const {
  const std::string name = "sweep.search." + path.dotted;
  const Member& distribution = only_distribution(node, name);
  SearchedKey key{path.dotted, distribution.key};
  const auto drawn = [&search, place = search.space.size()] { return search.current[place]; };
  if (distribution.key == "choice") {
    Axis axis = read_values(path, distribution.value, "sweep.search");
    if (axis.stride.count > kMaxJobs) {
      throw ManifestError{distribution.value->place, "these are too many values to choose from",
                          "write {integer: [LOW, HIGH]}"};
    }
    key.low = {int64_t{0}};
    key.high = {static_cast<int64_t>(axis.stride.count) - 1};
    key.is_range = distribution.value->find("range") != nullptr;
    search.add(std::move(key));
    choose_for_samples(axis, search.samples, [drawn](size_t /*sample*/) {
      return static_cast<size_t>(drawn().as<int64_t>());
    });
    return axis;
  }
  const auto take = [&](const auto& bounds) {
    key.low = {bounds[0]};
    key.high = {bounds[1]};
  };
  if (distribution.key.ends_with("integer")) {
    take(read_bounds(distribution, "two whole numbers", parse_integer));
  } else {
    take(read_bounds(distribution, "two numbers", parse_real));
  }
  search.add(std::move(key));
  return series(
      path, distribution.value->place,
      {[drawn](size_t /*sample*/) { return drawn_text(drawn()); }, {.count = search.samples}});
}

Axis AxisReader::invalid(const KeyPath& path, Place place) const {
  return listing(path, {make_node(Kind::invalid, place)});
}

Axis AxisReader::listing(const KeyPath& path, const std::vector<NodePtr>& values) const {
  Axis axis{.stride = {.count = values.size()}, .key = path.dotted};
  for (const NodePtr& value : values) {
    axis.values.push_back(flattener.flatten(path, value));
  }
  return axis;
}

Axis AxisReader::series(const KeyPath& path, Place place, Series numbers) const {
  if (names_plugin(path.dotted)) {
    throw ManifestError{place, in_quotes(path.dotted) + " takes names, but this gives numbers",
                        "list the names"};
  }
  Axis axis = listing(path, {make_node(Kind::scalar, place, numbers.text_at(0))});
  axis.stride = numbers.stride;
  axis.values.front().front().series = std::move(numbers);
  return axis;
}

}  // namespace packrun::manifest
