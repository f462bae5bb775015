// Keeps the samples that a job is scored on apart from those that it or its ancestors trained on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runner/worker/data/samples.h"
#include "runner/worker/data/splitting.h"

namespace packrun::worker {

/// Hexadecimal digits, of which bit `i % 4` of digit `i / 4` is set unless sample `i` is kept.
std::string marks_of(const Holdout& parts);

/// Replaces `parts` by the hold-out of the job's ancestors, if they trained on the same samples and
/// asked for the same part. Throws SettingError if the job would still validate on their samples.
void keep_ancestors_holdout(const Settings& settings, const Samples& samples,
                            const SavedPreprocessing& inherited, Holdout& parts,
                            std::vector<SettingIssue>& warnings);

/// Throws SettingError if `split`, which the job scores, holds samples that were trained on.
/// A `test` that is nothing else, and is read from no other file than they were, has been chosen
/// so, and is marked among `warnings`. `parts` is what the job holds out of `train`.
void check_unseen(const Settings& settings, const Samples& samples,
                  const SavedPreprocessing& inherited, const std::optional<Holdout>& parts,
                  Split split, std::vector<SettingIssue>& warnings);

/// What the job's weights will have been trained on when it ends.
std::vector<TrainedSamples> training_history(const Settings& settings, const Samples& samples,
                                             const SavedPreprocessing& inherited,
                                             const std::optional<Holdout>& parts);

}  // namespace packrun::worker
