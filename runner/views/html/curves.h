#pragma once

#include <string>

#include "runner/results/hdf5/results_file.h"

namespace packrun::html {

/// The history as JSON. The points of the job in row R are those from `starts[R]` to
/// `starts[R + 1]` of `step`, `epoch` and each of `metrics`. Long curves are thinned evenly to
/// `most_points`, so that the page stays small; that is null if none was.
std::string curves_json(const results::Results& results);

}  // namespace packrun::html
