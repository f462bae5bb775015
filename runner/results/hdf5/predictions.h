// The group /predictions of a results file.
#pragma once

#include "runner/results/hdf5/objects.h"
#include "runner/results/hdf5/results_file.h"

namespace packrun::results {

/// Returns the names of those that are left out, since they are lost or damaged.
std::vector<std::string> write_predictions(const hdf5::Handle& file, const Results& results);

}  // namespace packrun::results
