#pragma once

#include <ATen/core/Tensor.h>
#include <packrun/tensors.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

class ColumnEncoder;
class ColumnTally;
class Samples;
class SampleSet;
class Target;
struct SavedPreprocessing;
struct Holdout;
struct InputStatistics;
struct Statistics;

/// The stored input becomes (x / divisor - mean) / deviation.
struct InputScale {
  float divisor = 1;
  at::Tensor mean;  ///< float32, one for each channel; undefined if there is none
  at::Tensor deviation;
  int64_t channel_size = 1;  ///< consecutive elements that share a channel
  /// float64, one for each channel, or undefined. It is subtracted before the input is stored as
  /// float32, which would round away the differences between large numbers.
  at::Tensor origin;
};

/// A plugin's samples, split and prepared, in the types that batches are made from. What is
/// measured for that comes from the training part alone, or from the job's weights. Any thread may
/// read it.
class Dataset {
 public:
  using Chunk = std::vector<at::Tensor>;  ///< in the order of DataDescription::fields()

  /// Throws SettingError for data that cannot be used.
  Dataset(const Settings& settings, std::shared_ptr<const Samples> samples,
          SavedPreprocessing inherited);

  const DataDescription& description() const { return description_; }
  const InputScale& scale() const { return scale_; }
  const std::vector<SettingIssue>& warnings() const { return warnings_; }
  /// How it is prepared, and what is trained on, as weights record it.
  const std::string& statistics() const { return statistics_; }
  /// Equal for data sets that make the same batches from the same settings.
  const std::string& preparation() const { return preparation_; }

  /// How many labels of `train` are of each class, and not ignored. The first call reads them all.
  const std::vector<int64_t>& class_counts() const;

  /// `samples` is int64.
  Chunk read(Split split, const at::Tensor& samples) const;
  Chunk read_whole(Split split, at::Device device) const;
  /// Room for so many samples, uninitialised.
  Chunk allocate(Split split, int64_t rows, at::Device device) const;

  /// The row of each of the split's samples in the file or other source that it comes from, as
  /// int64.
  at::Tensor source_rows(Split split) const;

  // For folds, which can gather their batches from one copy of the split that they are cut from.

  const Samples& samples() const { return *samples_; }
  /// As int32. Undefined if the split is the whole of its source.
  at::Tensor indices_in_source(Split split) const;
  /// Equal for data sets that are alive together and get the same from read_source().
  std::string source_key(Split split, const FieldDescription& field) const;
  at::Tensor read_source(Split split, const FieldDescription& field, at::Device device) const;

  // For PythonBatches, which reads for itself.

  Split source_of(Split split) const { return sources_[split].split; }
  /// Where the split's samples are in its source.
  at::Tensor locate(Split split, const at::Tensor& samples) const;
  at::Tensor prepare(const FieldDescription& field, const at::Tensor& rows) const;

 private:
  /// Where a split's samples come from.
  struct Source {
    Split split = Split::train;
    std::shared_ptr<const SampleSet> samples;  ///< null for all of them
  };
  using Visitor = std::function<void(const at::Tensor&)>;

  sdk::Tensors read_unprepared(Split split, const at::Tensor& samples) const;
  /// `x` with a table's gaps filled and its categories one-hot, before any rounding.
  at::Tensor encode(const at::Tensor& rows) const;
  /// Visits one field of a whole split, as the plugin gave it.
  void scan(Split split, const char* field, const Visitor& visit) const;
  ColumnTally tally_columns(std::initializer_list<Split> splits) const;

  void describe_inputs(const Settings& settings, const SavedPreprocessing& inherited,
                       bool are_targets);
  std::optional<Holdout> hold_out_validation(const Settings& settings,
                                             const SavedPreprocessing& inherited);
  InputStatistics prepare_input(const Settings& settings, SavedPreprocessing& inherited);
  std::vector<Column> choose_columns(SavedPreprocessing& inherited);
  std::vector<Column> measure_columns();
  void prepare_columns(const std::vector<Column>& columns, bool checks_training_part);
  void check_probabilities() const;
  void note_field_keys(const Statistics& statistics);

  std::shared_ptr<const Samples> samples_;
  BySplit<Source> sources_;
  std::shared_ptr<const ColumnEncoder> encoder_;  ///< null unless `x` is a table
  std::shared_ptr<Target> target_;
  DataDescription description_;
  InputScale scale_;
  std::string statistics_;
  std::string preparation_;
  std::map<std::string, uint64_t> field_keys_;  ///< of how `x` and `y` are stored
  std::vector<SettingIssue> warnings_;
  mutable std::once_flag counts_classes_;
  mutable std::vector<int64_t> class_counts_;
};

/// The sizes of a tensor that holds `rows` samples of a field.
std::vector<int64_t> sizes_for(int64_t rows, const FieldDescription& field);

}  // namespace packrun::worker
