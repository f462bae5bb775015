#pragma once

#include <string>

#include "runner/results/hdf5/results_file.h"

namespace packrun::html {

/// The JSON that page/data.js reads. What varies, which way a metric improves, the order of
/// values and the causes of errors are settled here, so the page agrees with `packrun results`.
std::string page_data(const results::Results& results, const std::string& left_out);

}  // namespace packrun::html
