// Finds a sequence model that sees the answers which it is scored on.
#pragma once

#include "runner/worker/data/dataset.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// Whether, in the first samples, the target at each position is the input at the next.
bool predicts_next_position(const Dataset& dataset, Split split);

/// Throws SettingError if a prediction depends on later positions. It changes the model's weights.
void check_causal(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                  PluginModel& model);

}  // namespace packrun::worker
