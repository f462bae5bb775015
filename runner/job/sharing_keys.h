// Texts that are equal for jobs that can share something. The table of keys says what is in each.
#pragma once

#include <string>

#include "runner/job/settings.h"

namespace packrun {

/// "mse", "mae" or "bce", which say something of what the target holds; otherwise empty.
std::string loss_on_values(const Settings& settings);

/// Equal for jobs that read the same data in the same way.
std::string dataset_key(const Settings& settings);

/// Equal for jobs that run the same kernels, if their data has the same shape. A real number
/// counts only as zero or not, so that a sweep over a rate is one kind of job. A step that runs
/// Python is watched in each job, whatever its kind.
std::string computation_key(const Settings& settings);

/// Equal for jobs of which Inspect would say the same, if they had the same data.
std::string trial_key(const Settings& settings);

/// Equal for jobs of which Inspect would say the same.
std::string inspection_key(const Settings& settings);

/// Equal for jobs whose models are built alike, if their data and batches have the same shapes.
std::string model_key(const Settings& settings);

}  // namespace packrun
