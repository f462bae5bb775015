#pragma once

#include "runner/record/record.h"

namespace packrun::views {

/// An estimate of how much longer the latest launch would have taken with one job at a time on each
/// GPU. While N jobs share a GPU, they count at the gain last measured or predicted for N there.
double seconds_saved_by_packing(const record::Record& record);

}  // namespace packrun::views
