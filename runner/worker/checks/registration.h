// Finds what the author of a C++ model has left undeclared, by how the model behaves.
#pragma once

#include "runner/worker/data/dataset.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// Throws SettingError if the model has a loss that the job would pass over unasked.
void check_declared_loss(const JobPlan& plan, const Dataset& dataset, PluginModel& model);

/// Throws SettingError if the model has a layer, parameter or buffer that packrun would not see.
/// It changes the model's weights. `twin` is the same model, built from another seed.
void check_registration(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                        PluginModel& model, PluginModel& twin);

}  // namespace packrun::worker
