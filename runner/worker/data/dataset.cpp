#include "runner/worker/data/dataset.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "formats/bytes.h"
#include "formats/listing.h"
#include "runner/job/sharing_keys.h"
#include "runner/worker/data/columns.h"
#include "runner/worker/data/holdout.h"
#include "runner/worker/data/input_scale.h"
#include "runner/worker/data/samples.h"
#include "runner/worker/data/target.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

at::ScalarType scalar_type_of(Storage storage) {
  return std::array{at::kByte, at::kFloat, at::kLong}[static_cast<size_t>(storage)];
}

std::span<double> cells_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<double>(), static_cast<size_t>(tensor.numel())};
}

FieldDescription describe_input(const FieldSummary& field, bool holds_quantities) {
  const bool is_x = field.name == kInputName;
  if (is_x && field.type == at::kByte) {
    return {field.name, field.shape, Storage::bytes};
  }
  const bool holds_ids = !at::isFloatingType(field.type) && field.smallest.value >= 0 &&
                         field.largest.value < 0x1p53 &&
                         !(is_x && (holds_quantities || field.type == at::kBool));
  if (holds_ids) {
    return {field.name, field.shape, Storage::integers,
            static_cast<int64_t>(field.largest.value) + 1};
  }
  return {field.name, field.shape, Storage::floats};
}

/// An embedding must also cover the ids that these files happen to lack.
int64_t ids_known(const Samples& samples, const FieldSummary& input,
                  const SavedPreprocessing& inherited) {
  const FieldSummary* target = samples.summary().find(kTargetName);
  const bool predicts_ids =
      target != nullptr && !input.shape.empty() && target->shape == input.shape;
  return std::max(predicts_ids ? samples.class_count() : 0,
                  inherited.saved.input ? inherited.saved.input->ids : 0);
}

/// Whole numbers from 0 up reach a model as ids, and others as real numbers. A split that is only
/// scored must not change how the model is trained.
void check_signs(const FieldSummary& field, bool holds_quantities) {
  if (at::isFloatingType(field.type) || (field.name == kInputName && holds_quantities) ||
      !field.present[Split::train] || field.has_negatives[Split::train]) {
    return;
  }
  for (const Split split : kSplits) {
    if (field.has_negatives[split]) {
      throw SettingError(
          key_of(split),
          c10::str("`", field.name, "` holds whole numbers from 0 up in `train`, which are taken ",
                   "for ids, and negative ones in `", name_of(split), "`"),
          field.name == kInputName
              ? "for quantities, state `normalize: standard` or `normalize: {divisor: 1}`"
              : "save quantities as real numbers");
    }
  }
}

/// Whether float32 would round it by more than 1e-3 of its deviation.
bool has_large_target(const DataDescription& data) {
  constexpr double kMostDeviations = 16384;
  return !std::ranges::equal(
      data.target_mean, data.target_deviation,
      [](double mean, double deviation) { return std::abs(mean) <= kMostDeviations * deviation; });
}

/// A split without targets may be only predicted.
bool is_scored(const DataDescription& data, const SavedPreprocessing& inherited, Split split) {
  const bool is_only_predicted =
      !data.has_target[split] &&
      (inherited.trains ? data.has_target[Split::train] : inherited.predicts);
  return inherited.scores[split] && data.samples[split] > 0 && !is_only_predicted;
}

/// A model that flattens its input would not notice.
void check_axes(const FieldDescription& input, const SavedPreprocessing& inherited,
                std::vector<SettingIssue>& warnings) {
  const std::optional<InputStatistics>& saved = inherited.saved.input;
  if (!saved || saved->shape == input.shape ||
      !std::ranges::is_permutation(saved->shape, input.shape)) {
    return;
  }
  const std::string message =
      c10::str("the weights were trained on samples of shape ", at::IntArrayRef(saved->shape),
               ", and these have ", at::IntArrayRef(input.shape));
  // Upright pictures for wide ones are new data, not turned axes.
  const bool keeps_channels = input.shape.size() >= 3 && input.shape[0] == saved->shape[0];
  if (keeps_channels || (inherited.trains && inherited.skips_layers)) {
    warnings.push_back({false, "dataset", message});
    return;
  }
  throw SettingError("dataset", message,
                     input.shape.size() == 3
                         ? "H x W x C images need `channels_last` as it was in training"
                         : "save the samples with their axes in that order");
}

}  // namespace

std::vector<int64_t> sizes_for(int64_t rows, const FieldDescription& field) {
  std::vector<int64_t> sizes = field.shape;
  sizes.insert(sizes.begin(), rows);
  return sizes;
}

Dataset::Dataset(const Settings& settings, std::shared_ptr<const Samples> samples,
                 SavedPreprocessing inherited)
    : samples_(std::move(samples)), warnings_(samples_->warnings()) {
  for (const Split split : kSplits) {
    sources_[split].split = split;
    description_.samples[split] = samples_->count(split);
  }
  target_ = std::make_shared<Target>(settings, *samples_, inherited, warnings_);
  describe_inputs(settings, inherited, target_->is_input());
  const std::optional<Holdout> parts = hold_out_validation(settings, inherited);

  Statistics statistics;
  if (description_.find_input(kInputName) != nullptr) {
    statistics.input = prepare_input(settings, inherited);
  } else if (asks_for_scaling(settings)) {
    throw SettingError("dataset.normalize",
                       "`normalize` applies to an input `x`, and the data set has none");
  }
  target_->standardize([&](const Visitor& visit) { scan(Split::train, kTargetName, visit); });
  target_->describe(description_);
  if (has_large_target(description_)) {
    warnings_.push_back(SettingIssue::correction("dataset.normalize_y",
                                                 "large predictions were rounded to float32"));
  }
  if (target_->is_input() && loss_on_values(settings) == "bce") {
    check_probabilities();
  }

  for (const Split split : kSplits) {
    if (is_scored(description_, inherited, split)) {
      check_unseen(settings, *samples_, inherited, parts, split, warnings_);
    }
  }

  statistics.target = target_->statistics();
  preparation_ = text_of(statistics) + (parts ? marks_of(*parts) : "");
  statistics.trained_on = training_history(settings, *samples_, inherited, parts);
  statistics_ = text_of(statistics);
}

Dataset::Chunk Dataset::read(Split split, const at::Tensor& samples) const {
  const sdk::Tensors unprepared = read_unprepared(split, samples);
  Chunk chunk;
  for (const FieldDescription& field : description_.fields(split)) {
    chunk.push_back(prepare(field, unprepared[field.name]));
  }
  return chunk;
}

Dataset::Chunk Dataset::read_batch(Split split, const kernels::SampleOrder& order,
                                   int64_t batch) const {
  const at::Tensor samples = at::empty({order.rows_in(batch)}, at::kLong);
  for (int64_t row = 0; row < samples.numel(); ++row) {
    samples.data_ptr<int64_t>()[row] = order.sample_at(batch, row);
  }
  return read(split, samples);
}

Dataset::Chunk Dataset::read_whole(Split split, at::Device device) const {
  Chunk whole = allocate(split, description_.samples[split], device);
  in_chunks(description_.samples[split], description_.sample_bytes(split),
            [&](int64_t first, const at::Tensor& samples) {
              const Chunk chunk = read(split, samples);
              for (size_t field = 0; field < chunk.size(); ++field) {
                whole[field].narrow(0, first, samples.numel()).copy_(chunk[field]);
              }
            });
  return whole;
}

Dataset::Chunk Dataset::allocate(Split split, int64_t rows, at::Device device) const {
  Chunk room;
  for (const FieldDescription& field : description_.fields(split)) {
    room.push_back(at::empty(sizes_for(rows, field),
                             at::TensorOptions(device).dtype(scalar_type_of(field.storage))));
  }
  return room;
}

sdk::Tensors Dataset::read_unprepared(Split split, const at::Tensor& samples) const {
  const Source& source = sources_[split];
  return samples_->read(
      source.split, source.samples.defined() ? source.samples.index_select(0, samples) : samples);
}

at::Tensor Dataset::encode(const at::Tensor& rows) const {
  if (!encoder_) {
    return rows;
  }
  const at::Tensor features = at::zeros({rows.size(0), encoder_->width()}, at::kDouble);
  encoder_->encode(cells_of(rows.to(at::kDouble)), cells_of(features));
  return features.to(rows.scalar_type());
}

at::Tensor Dataset::prepare(const FieldDescription& field, const at::Tensor& rows) const {
  const at::Tensor values = field.name == kInputName    ? less_origin(encode(rows), scale_)
                            : field.name == kTargetName ? target_->prepare(rows)
                                                        : rows;
  return values.to(scalar_type_of(field.storage))
      .reshape(sizes_for(rows.size(0), field))
      .contiguous();
}

void Dataset::scan(Split split, const char* field, const Visitor& visit) const {
  in_chunks(description_.samples[split], description_.sample_bytes(split),
            [&](int64_t /*first*/, const at::Tensor& samples) {
              visit(read_unprepared(split, samples)[field]);
            });
}

ColumnTally Dataset::tally_columns(std::initializer_list<Split> splits) const {
  ColumnTally tally(samples_->legend().columns);
  for (const Split split : splits) {
    scan(split, kInputName,
         [&](const at::Tensor& rows) { tally.add(cells_of(rows.to(at::kDouble))); });
  }
  return tally;
}

void Dataset::describe_inputs(const Settings& settings, const SavedPreprocessing& inherited,
                              bool are_targets) {
  for (const FieldSummary& field : samples_->summary().fields) {
    if (field.name == kTargetName) {
      continue;
    }
    for (const Split split : kSplits) {
      if (description_.samples[split] > 0 && !field.present[split]) {
        throw SettingError(key_of(split),
                           c10::str("`", name_of(split), "` lacks the input `", field.name, "`"));
      }
    }
    const bool holds_quantities = are_targets || will_scale(settings, inherited);
    check_signs(field, holds_quantities);
    FieldDescription& input =
        description_.inputs.emplace_back(describe_input(field, holds_quantities));
    if (input.name == kInputName && input.storage == Storage::integers) {
      input.value_count = std::max(input.value_count, ids_known(*samples_, field, inherited));
    }
  }
  if (description_.inputs.empty()) {
    throw SettingError("dataset", "the data set has no samples",
                       "give it a `train`, `val` or `test` split with an input");
  }
  if (description_.inputs.size() >= kernels::Gather::kMostFields) {
    throw SettingError("dataset",
                       c10::str("the data set has ", description_.inputs.size(),
                                " inputs; the limit is ", kernels::Gather::kMostFields - 1));
  }
}

std::optional<Holdout> Dataset::hold_out_validation(const Settings& settings,
                                                    const SavedPreprocessing& inherited) {
  const std::vector<double> no_labels;
  std::optional<Holdout> parts = choose_holdout(
      settings, description_.samples[Split::train], description_.samples[Split::val] > 0,
      target_->has_classes() ? samples_->summary().labels[Split::train] : no_labels);
  if (parts) {
    keep_ancestors_holdout(settings, *samples_, inherited, *parts, warnings_);
    sources_[Split::train] = {Split::train, at::tensor(parts->kept, at::kLong)};
    sources_[Split::val] = {Split::train, at::tensor(parts->held_out, at::kLong)};
    description_.samples[Split::train] = std::ssize(parts->kept);
    description_.samples[Split::val] = std::ssize(parts->held_out);
    target_->lend_training_targets_to_validation();
  }
  return parts;
}

InputStatistics Dataset::prepare_input(const Settings& settings, SavedPreprocessing& inherited) {
  std::vector<Column> columns = choose_columns(inherited);
  InputFacts facts{description_.find_input(kInputName), samples_.get()};
  check_axes(*facts.field, inherited, warnings_);
  facts.indicators = encoder_ ? encoder_->indicators() : std::vector<int64_t>();
  if (description_.samples[Split::train] > 0) {
    facts.training_part = [&](const Visitor& visit) {
      scan(Split::train, kInputName, [&](const at::Tensor& rows) { visit(encode(rows)); });
    };
  }
  InputStatistics statistics = choose_scaling(settings, facts, inherited, warnings_);
  scale_ = scale_of(statistics, *facts.field);
  statistics.columns = std::move(columns);
  return statistics;
}

std::vector<Column> Dataset::choose_columns(SavedPreprocessing& inherited) {
  const std::vector<Column>& given = samples_->legend().columns;
  if (given.empty()) {
    return {};
  }
  if (inherited.saved.input && !inherited.saved.input->columns.empty()) {
    std::vector<Column> saved = inherited.saved.input->columns;
    const std::string misfit = misfit_of_columns(given, saved);
    const std::vector<std::string> unused = unused_columns(given, saved);
    if (!misfit.empty() && !inherited.skips_layers) {
      throw SettingError("dataset", misfit,
                         "columns are matched by name; to train on others, leave the first layer "
                         "out with `weights_skip`");
    }
    if (!unused.empty() && !inherited.skips_layers) {
      warnings_.push_back({false, "dataset",
                           "the weights were trained without these columns, which are left out: " +
                               formats::listing(unused)});
    }
    if (!inherited.skips_layers || (misfit.empty() && unused.empty())) {
      prepare_columns(saved, inherited.trains);
      return saved;
    }
    inherited.saved.input.reset();
    warnings_.push_back({false, "dataset",
                         "the weights were trained on other columns, so these are measured anew",
                         "`weights_skip` should leave out the first layer"});
  }
  std::vector<Column> measured = measure_columns();
  prepare_columns(measured, false);
  return measured;
}

std::vector<Column> Dataset::measure_columns() {
  if (description_.samples[Split::train] > 0) {
    return tally_columns({Split::train}).measure(warnings_);
  }
  const ColumnTally tally = tally_columns({Split::val, Split::test});
  const char* remedy = "add the `train` split, or use weights that packrun saved from it";
  if (const std::string* column = tally.find_gap()) {
    throw SettingError(kMissingKey,
                       c10::str("the column ", formats::quoted_text(*column),
                                " needs its mean from a `train` split, and there is none"),
                       remedy);
  }
  if (std::ranges::any_of(samples_->legend().columns, &Column::is_categorical)) {
    throw SettingError(kCategoricalKey,
                       "the model's categories are those of a `train` split, and there is none",
                       remedy);
  }
  return tally.measure(warnings_);
}

void Dataset::prepare_columns(const std::vector<Column>& columns, bool checks_training_part) {
  encoder_ = std::make_shared<const ColumnEncoder>(samples_->legend().columns, columns);
  std::ranges::find(description_.inputs, kInputName, &FieldDescription::name)->shape = {
      encoder_->width()};
  if (encoder_->indicators().empty()) {
    return;
  }
  for (const Split split : kSplits) {
    // That a held-out part has some rare category is only to be expected.
    if (split == Split::train ? checks_training_part : sources_[split].split == split) {
      tally_columns({split}).warn_of_new_categories(columns, split, warnings_);
    }
  }
}

void Dataset::check_probabilities() const {
  const FieldDescription& input = *description_.find_input(kInputName);
  for (const Split split : kSplits) {
    scan(split, kInputName, [&](const at::Tensor& rows) {
      const at::Tensor values = scaled(prepare(input, rows), scale_);
      if (values.min().item<float>() < 0 || values.max().item<float>() > 1) {
        throw SettingError("loss",
                           c10::str("`loss: bce` needs targets from 0 to 1, and the inputs of `",
                                    name_of(split), "` lie outside that, after `normalize`"),
                           "use mse, or `normalize: unit` for pixels");
      }
    });
  }
}

}  // namespace packrun::worker
