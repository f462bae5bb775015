#pragma once

#include "runner/results/hdf5/results_file.h"

#include "runner/support/text/json.h"

namespace packrun::html {

/// The points of the job in row R are those from `starts[R]` to
/// `starts[R + 1]` of `step`, `epoch` and each of `metrics`. Long curves are thinned evenly to
/// `most_points`, so that the page stays small; that is null if none was.
Json curves_json(const results::Results& results);

}  // namespace packrun::html
