#include "runner/manifest/entries/sweep.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

constexpr size_t kTooMany = kMaxJobs + 1;

int64_t read_count(const Member& member, int64_t least) {
  const std::optional<int64_t> number = parse_integer(member.value->text);
  if (!number || *number < least) {
    throw wrong_value(*member.value, "sweep.random." + member.key,
                      fmt::format("a whole number (at least {})", least));
  }
  return *number;
}

bool is_invalid(const Axis& axis) {
  const Assignments& first = axis.values.front();
  return !first.empty() && first.front().value->kind == Kind::invalid;
}

}  // namespace

class Sweep::Reader {
 public:
  AxisReader axes;
  DiagnosticSink& sink;
  Sweep& sweep;

  void read_sweep(const Node& node) {
    if (node.kind != Kind::mapping) {
      fail(wrong_value(node, "sweep", "a mapping", "write sweep: {grid: {KEY: [VALUES]}}"));
    }
    for (const Member& member : node.members) {
      try {
        read_section(member);
      } catch (const ManifestError& problem) {
        fail(problem);
      }
    }
    if (sweep.search_) {
      check_averaged_keys();
    }
  }

 private:
  using ReadAxis = std::function<Axis(const KeyPath&, const NodePtr&)>;

  void read_section(const Member& section) {
    if (section.key == "grid") {
      for (Axis& axis : read_listed(*section.value, "sweep.grid")) {
        sweep.dimensions_.push_back({std::move(axis)});
      }
    } else if (section.key == "zip") {
      for (const NodePtr& group : items_of(section.value)) {
        read_zip(*group);
      }
    } else if (section.key == "random") {
      read_random(*section.value);
    } else if (section.key == "search") {
      read_search(*section.value);
    } else if (section.key == "exclude") {
      for (const NodePtr& item : items_of(section.value)) {
        read_exclusion(item);
      }
    } else if (!is_free_key(section.key)) {
      throw ManifestError{section.place, "unknown key " + in_quotes("sweep." + section.key),
                          suggest(section.key, names_of(kSweepHeadings),
                                  "axes go under 'grid', 'zip', 'random' or 'search'")};
    }
  }

  // What could not be read might have set any key.
  void fail(const ManifestError& problem) {
    sink.error(problem);
    sweep.dimensions_.push_back({axes.invalid(KeyPath().child("", problem.place), problem.place)});
  }

  Dimension read_listed(const Node& mapping, const char* section) {
    if (mapping.kind != Kind::mapping) {
      throw wrong_value(mapping, section, "a mapping from keys to lists of values");
    }
    Dimension found;
    read_axes({}, mapping, /*is_random=*/false, found,
              [&](const KeyPath& path, const NodePtr& node) {
                return axes.read_values(path, node, section);
              });
    return found;
  }

  void read_zip(const Node& mapping) {
    Dimension zipped = read_listed(mapping, "sweep.zip");
    const auto shortest =
        std::ranges::min_element(zipped, {}, [](const Axis& axis) { return axis.stride.count; });
    for (const Axis& axis : zipped) {
      if (axis.stride.count != shortest->stride.count && std::ranges::none_of(zipped, is_invalid)) {
        throw ManifestError{
            mapping.place,
            fmt::format("the lists of 'sweep.zip' must be equally long, but have {} and "
                        "{} values",
                        shortest->stride.count, axis.stride.count),
            "a key that is to be combined with every value goes under 'grid'"};
      }
    }
    add(std::move(zipped));
  }

  void read_random(const Node& node) {
    const Member* samples = node.find("samples");
    if (samples == nullptr) {
      throw ManifestError{node.place, "'sweep.random' must be a mapping with 'samples'",
                          "write random: {samples: 20, optimizer.lr: {log_uniform: [1e-5, 1e-1]}}"};
    }
    const size_t count = std::min<size_t>(read_count(*samples, 1), kTooMany);
    int64_t seed = 0;
    Node keys{.kind = Kind::mapping};
    for (const Member& member : node.members) {
      // With a distribution, `seed` is the jobs' own.
      if (member.key == "seed" && member.value->kind != Kind::mapping) {
        seed = read_count(member, 0);
      } else if (&member != samples) {
        keys.members.push_back(member);
      }
    }
    Dimension drawn;
    read_axes({}, keys, /*is_random=*/true, drawn, [&](const KeyPath& path, const NodePtr& value) {
      return axes.read_distribution(path, *value, seed, count);
    });
    if (drawn.empty()) {
      throw ManifestError{node.place, "'sweep.random' has no key to draw",
                          "add one, such as optimizer.lr: {log_uniform: [1e-5, 1e-1]}"};
    }
    add(std::move(drawn));
  }

  void read_search(const Node& node) {
    if (node.find("samples") == nullptr) {
      throw ManifestError{node.place, "'sweep.search' must be a mapping with 'samples'",
                          "write search: {samples: 60, optimizer.lr: {log_uniform: [1e-5, 1e-1]}}"};
    }
    auto search = std::make_shared<SearchSpec>();
    search->place = search->sampler_place = search->metric_place = node.place;
    Node keys{.kind = Kind::mapping};
    for (const Member& member : node.members) {
      if (search->read_option(member)) {
        continue;
      }
      const std::string meant = suggest(member.key, names_of(kSearchHeadings));
      if (member.value->kind == Kind::scalar && !meant.empty() && !is_free_key(member.key)) {
        throw ManifestError{member.place, "unknown key " + in_quotes("sweep.search." + member.key),
                            meant};
      }
      keys.members.push_back(member);
    }
    Dimension drawn;
    read_axes({}, keys, /*is_random=*/true, drawn, [&](const KeyPath& path, const NodePtr& value) {
      return axes.read_searched(path, *value, *search);
    });
    if (drawn.empty()) {
      throw ManifestError{node.place, "'sweep.search' has no key to draw",
                          "add one, such as optimizer.lr: {log_uniform: [1e-5, 1e-1]}"};
    }
    sweep.search_ = std::move(search);
    sweep.searched_ = sweep.dimensions_.size();
    add(std::move(drawn));
  }

  void check_averaged_keys() const {
    Names swept;
    for (size_t dimension = 0; dimension < sweep.dimensions_.size(); ++dimension) {
      for (const Axis& axis : sweep.dimensions_[dimension]) {
        if (dimension != sweep.searched_) {
          swept.push_back(axis.key);
        }
      }
    }
    for (const Best::Key& key : sweep.search_->mean_over) {
      if (std::ranges::none_of(swept, [&](const std::string& name) { return key.covers(name); })) {
        sink.error(
            {key.place,
             fmt::format("'sweep.search.mean_over' has {}, which is no axis beside the search",
                         in_quotes(key.name)),
             suggest(key.name, swept, "add it to 'sweep.grid'")});
      }
    }
  }

  void read_exclusion(const NodePtr& node) {
    Assignments values = axes.flattener.flatten({}, node);
    if (values.empty()) {
      throw wrong_value(*node, "sweep.exclude", "a list of mappings from keys to values",
                        "write exclude: [{optimizer.lr: 0.1, batch_size: 32}]");
    }
    sweep.exclusions_.push_back({node->place, std::move(values)});
  }

  void read_axes(const KeyPath& parent, const Node& mapping, bool is_random, Dimension& found,
                 const ReadAxis& read_axis) {
    for (const Member& member : mapping.members) {
      const KeyPath path = parent.child(member.key, member.place);
      if (is_free_key(member.key)) {
        continue;
      }
      if (AxisReader::nests_keys(*member.value, is_random)) {
        read_axes(path, *member.value, is_random, found, read_axis);
        continue;
      }
      if (!sink.attempt([&] { found.push_back(read_axis(path, member.value)); })) {
        found.push_back(axes.invalid(path, member.place));
      }
    }
  }

  void add(Dimension dimension) {
    if (!dimension.empty()) {
      sweep.dimensions_.push_back(std::move(dimension));
    }
  }
};

Sweep::Sweep(const Node& node, const Flattener& flattener, const PathResolver& paths,
             DiagnosticSink& sink) {
  Reader{{flattener, paths}, sink, *this}.read_sweep(node);
  for (auto dimension = dimensions_.rbegin(); dimension != dimensions_.rend(); ++dimension) {
    size_t count = 1;  // an invalid axis is shorter than the others
    for (Axis& axis : *dimension) {
      count = std::max(count, axis.stride.count);
      axis.stride.repeats = size_;
      for (Assignment& assignment : axis.values.front()) {
        if (assignment.series) {
          assignment.series->stride = axis.stride;
        }
      }
    }
    size_ = std::min(size_ * count, kTooMany);
  }
  if (search_) {
    samples_ = dimensions_[searched_].front().stride;
  }
}

bool Sweep::is_averaged(size_t dimension) const {
  return dimension != searched_ &&
         std::ranges::any_of(dimensions_[dimension],
                             [&](const Axis& axis) { return search_->averages(axis.key); });
}

size_t Sweep::series_at(size_t point) const {
  size_t series = 0;
  for (size_t dimension = 0; dimension < dimensions_.size(); ++dimension) {
    if (dimension != searched_ && !is_averaged(dimension)) {
      const Stride& stride = dimensions_[dimension].front().stride;
      series += stride.index_at(point) * stride.repeats;
    }
  }
  return series;
}

bool Sweep::separates(const Best::Key& key) const {
  for (size_t dimension = 0; dimension < dimensions_.size(); ++dimension) {
    const auto is_meant = [&](const Axis& axis) { return key.covers(axis.key); };
    if (!is_averaged(dimension) && std::ranges::any_of(dimensions_[dimension], is_meant)) {
      return true;
    }
  }
  return false;
}

void Sweep::push_point(size_t point, Stack& stack) const {
  for (const Dimension& dimension : dimensions_) {
    for (const Axis& axis : dimension) {
      for (const Assignment& assignment : axis.at(point)) {
        stack.push_back(&assignment);
      }
    }
  }
}

}  // namespace packrun::manifest
