#pragma once

#include <ATen/core/Tensor.h>
#include <packrun/tensors.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

class ColumnEncoder;
class ColumnTally;
class Samples;
class Target;
struct SavedPreprocessing;
struct Holdout;
struct InputStatistics;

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

  /// `samples` is int64.
  Chunk read(Split split, const at::Tensor& samples) const;
  /// One of a job's batches. The order holds the job's seed.
  Chunk read_batch(Split split, const kernels::SampleOrder& order, int64_t batch) const;
  Chunk read_whole(Split split, at::Device device) const;
  /// Room for so many samples, uninitialised.
  Chunk allocate(Split split, int64_t rows, at::Device device) const;

 private:
  /// Where a split's samples come from.
  struct Source {
    Split split = Split::train;
    at::Tensor samples;  ///< undefined for all of them
  };
  using Visitor = std::function<void(const at::Tensor&)>;

  sdk::Tensors read_unprepared(Split split, const at::Tensor& samples) const;
  /// `x` with a table's gaps filled and its categories one-hot, before any rounding.
  at::Tensor encode(const at::Tensor& rows) const;
  at::Tensor prepare(const FieldDescription& field, const at::Tensor& rows) const;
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

  std::shared_ptr<const Samples> samples_;
  BySplit<Source> sources_;
  std::shared_ptr<const ColumnEncoder> encoder_;  ///< null unless `x` is a table
  std::shared_ptr<Target> target_;
  DataDescription description_;
  InputScale scale_;
  std::string statistics_;
  std::string preparation_;
  std::vector<SettingIssue> warnings_;
};

/// The sizes of a tensor that holds `rows` samples of a field.
std::vector<int64_t> sizes_for(int64_t rows, const FieldDescription& field);

}  // namespace packrun::worker
