// `sweep.search`: samples whose values are drawn while the run goes on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runner/job/value.h"
#include "runner/manifest/entries/from_best.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// A value for each key of a search's space. For a `choice` it is the place among the choices.
using Draw = Value::List;

struct SearchedKey {
  std::string name;
  std::string distribution;
  Value low;  ///< both bounds can be drawn; a `choice` goes from 0
  Value high;
  bool is_range = false;  ///< a `choice` whose ends stand for all its values
};

struct SearchSpec {
  /// Reads a member that is no key to draw, or returns false. Throws ManifestError.
  bool read_option(const Member& member);

  void add(SearchedKey key);

  /// What validation tries: a typical draw, and then each choice with the least and the greatest
  /// numbers.
  std::vector<Draw> trial_draws() const;

  /// Whether these are values of its space.
  bool holds(const Draw& draw) const;

  /// Whether a sample is judged by its mean over an axis of this key.
  bool averages(std::string_view key) const;

  Place place;
  size_t samples = 0;
  size_t parallel = 8;
  int64_t seed = 0;
  std::string sampler = "tpe";
  Place sampler_place;
  std::string metric = "val_loss";  ///< as it was written
  Place metric_place;
  std::vector<Best::Key> mean_over;  ///< as stated
  std::vector<std::string> across;
  std::vector<SearchedKey> space;
  Draw typical;
  /// What the axes give, for every sample. Whoever makes a job sets it first.
  Draw current;
};

/// The values of `sweep.search.sampler`.
const std::vector<std::string>& sampler_names();

}  // namespace packrun::manifest
