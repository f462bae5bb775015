// TensorBoard's event files: TFRecords that hold `tensorflow.Event` messages.
#pragma once

#include <string>
#include <vector>

#include "runner/job/job.h"

namespace packrun::results {

/// A file with the settings as hyper-parameters, and a scalar for each metric of each point. More
/// points only add to its end. Every event has the same `time`.
std::string tensorboard_events(const Settings& settings, const std::vector<HistoryPoint>& points,
                               double time);

}  // namespace packrun::results
