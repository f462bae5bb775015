#pragma once

#include <string>
#include <vector>

#include "runner/worker/checks/operator_census.h"
#include "runner/worker/data/dataset.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// Takes a LightningModule through a batch of each phase, with its hooks. Returns the names of what
/// it logs, or none if so few samples are not enough for the end of an epoch.
std::vector<std::string> try_lightning(const Settings& settings, const JobPlan& plan,
                                       const Dataset& dataset, PluginModel& model,
                                       StepContents& contents);

}  // namespace packrun::worker
