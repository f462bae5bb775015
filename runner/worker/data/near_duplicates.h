#pragma once

#include "runner/worker/data/samples.h"

namespace packrun::worker {

/// For a job that holds samples out one by one. Throws SettingError if most rows of `train` are in
/// small, tight clusters of one target, as a patient's rows are: it would be scored on rows that it
/// has all but trained on.
void check_near_duplicates(const Samples& samples, bool has_classes);

}  // namespace packrun::worker
