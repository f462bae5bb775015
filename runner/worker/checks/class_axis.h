#pragma once

#include "runner/worker/data/dataset.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

/// Whether a sample's logits have their classes on the first axis, though their shape would allow
/// the last, as with C x H x W where the three are equal.
bool has_classes_first(const JobPlan& plan, const Dataset& dataset, PluginModel& model);

}  // namespace packrun::worker
