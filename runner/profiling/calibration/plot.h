#pragma once

#include <string>

#include "runner/profiling/calibration/measurements.h"

namespace packrun {

/// An SVG picture of predicted against measured gains, on logarithmic axes.
std::string accuracy_plot(const Measurements& measurements);

}  // namespace packrun
