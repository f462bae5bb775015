// Finds what in a model cannot change, by trying a second one that is then thrown away.
#pragma once

#include "runner/worker/device/device.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/trunk/folding.h"

namespace packrun::worker {

/// What is tried for one phase of a job.
struct StudiedPhase {
  sdk::Tensors batch;
  sdk::Tensors other_batch;       ///< empty unless the phase may keep features
  int64_t last_rows = 0;          ///< of the last batch of a pass
  bool runs_trunk_often = false;  ///< for each batch, and not once for each sample
};

struct PhaseFindings {
  /// By the batch's rows. They have the same features, which a table can hold for all.
  std::map<int64_t, Recording> recordings;
  /// Of a whole batch, if the phase runs its trunk often and this gives the same features.
  std::optional<FoldedRecording> folded;
  /// Of one batch, as Recording::compute_features() gives them.
  std::vector<at::Tensor> features;
  bool are_fields_read_later = true;  ///< by the loss or the metrics
};

struct TrunkFindings {
  /// By place in the model's state. Nothing but operators reads these, and none writes them.
  std::vector<bool> is_frozen;
  std::map<Phase, PhaseFindings> phases;  ///< those whose features are worth keeping
};

/// The model's part of a step, with what PluginModel::forward() takes.
using TriedForward = std::function<sdk::Tensors(Phase phase, const sdk::Tensors& batch,
                                                const std::function<void(int64_t)>& on_branch)>;

/// It finds nothing in a model that fails any of its trials. The lane must be entered, and no other
/// thread may use LibTorch's default generator.
TrunkFindings study_trunk(PluginModel& twin, const TriedForward& forward,
                          const std::map<Phase, StudiedPhase>& phases, Precision precision,
                          Lane& lane);

/// Those of `state` that are frozen, by their places.
ValuesInMemory frozen_values(const std::vector<at::Tensor>& state,
                             const std::vector<bool>& is_frozen);

}  // namespace packrun::worker
