// All that the worker knows of particular plugins and their parameters. docs/reference/plugins.md
// tells authors what declaring each of them means.
#pragma once

#include <string>

#include "runner/job/settings.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

/// The flag that keeps a sequence model from seeing later positions. Errors suggest it.
inline constexpr const char* kCausalKey = "model.causal";
/// A file that the model is read from, so that it may bring weights of its own.
inline constexpr const char* kModelFileKey = "model.path";
/// A table's categorical columns. Where a job leaves it out, its weights supply it.
inline constexpr const char* kCategoricalKey = "dataset.categorical";
/// How a table's gaps are filled. Errors about gaps are shown there.
inline constexpr const char* kMissingKey = "dataset.missing";
/// The names of the classes in order. Where a job states it, its weights do not renumber them.
inline constexpr const char* kLabelsKey = "dataset.labels";

/// Each names a field. A plugin that declares it gives that field under this name instead.
inline constexpr const char* kGroupKey = "dataset.group";
inline constexpr const char* kTimeKey = "dataset.time";
/// A field with each sample's row in the source, from a plugin that leaves some rows out.
inline constexpr const char* kRowField = "dataset.row";

/// Where a split's inputs are read from, however that is spelt; empty if no setting names a file.
std::string files_of_split(const Settings& settings, Split split);

/// Whether two splits have one `path`, whichever arrays they take from it.
bool have_a_file_in_common(const Settings& settings, Split one, Split other);

/// The other settings that change the samples, such as a size or a choice of columns.
std::string reading_options(const Settings& settings);

/// Whether the job's model is a file from PyTorch.
bool is_pytorch_model(const Settings& settings);

}  // namespace packrun::worker
