#include "runner/worker/data/dataset.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

#include "formats/bytes.h"
#include "formats/listing.h"
#include "runner/job/sharing_keys.h"
#include "runner/worker/data/columns.h"
#include "runner/worker/data/holdout.h"
#include "runner/worker/data/input_scale.h"
#include "runner/worker/data/near_duplicates.h"
#include "runner/worker/data/samples.h"
#include "runner/worker/data/target.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/plugin_host/python_plugin.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

at::ScalarType scalar_type_of(Storage storage) {
  return std::array{at::kByte, at::kFloat, at::kLong}[static_cast<size_t>(storage)];
}

std::span<double> cells_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<double>(), static_cast<size_t>(tensor.numel())};
}

std::span<int64_t> indices_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<int64_t>(), static_cast<size_t>(tensor.numel())};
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

/// Whether `coarse` only joins neighbouring axes of `fine`, as [784] does those of [1, 28, 28].
bool joins_axes_of(const std::vector<int64_t>& coarse, const std::vector<int64_t>& fine) {
  const auto strides = [](const std::vector<int64_t>& shape) {
    std::set<int64_t> products{1};
    std::inclusive_scan(shape.begin(), shape.end(), std::inserter(products, products.end()),
                        std::multiplies<>());
    return products;
  };
  return std::ranges::includes(strides(fine), strides(coarse));
}

/// Whether weights for one shape may fit the other, and yet meet its values at other places.
bool is_rearranged(const std::vector<int64_t>& one, const std::vector<int64_t>& other) {
  if (c10::multiply_integers(one) == c10::multiply_integers(other)) {
    return !joins_axes_of(one, other) && !joins_axes_of(other, one);
  }
  return one.size() == other.size() && !std::ranges::equal(one, other, std::less_equal<>()) &&
         !std::ranges::equal(one, other, std::greater_equal<>());
}

/// Returns the shape that the weights were trained on, if only the model can tell whether this one
/// will do: upright pictures for wide ones are new data to a model that pools.
std::vector<int64_t> check_axes(const FieldDescription& input, const SavedPreprocessing& inherited,
                                std::vector<SettingIssue>& warnings) {
  const std::optional<InputStatistics>& saved = inherited.saved.input;
  if (!saved || !is_rearranged(saved->shape, input.shape)) {
    return {};
  }
  const bool trains_anew = inherited.trains && inherited.skips_layers;
  if (std::ranges::is_permutation(saved->shape, input.shape)) {
    const std::string message =
        c10::str("the weights were trained on samples of shape ", at::IntArrayRef(saved->shape),
                 ", and these have ", at::IntArrayRef(input.shape));
    if (!trains_anew && input.shape.size() >= 3 && input.shape[0] != saved->shape[0]) {
      throw SettingError("dataset", message,
                         input.shape.size() == 3
                             ? "H x W x C images need `channels_last` as it was in training"
                             : "save the samples with their axes in that order");
    }
    warnings.push_back({false, "dataset", message});
  }
  return trains_anew ? std::vector<int64_t>() : saved->shape;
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
  if (const std::shared_ptr<PythonData>& python = samples_->python()) {
    description_.python = python;
    description_.loaders = python->loaders;
    description_.has_whole_batches = python->has_whole_batches;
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
  preparation_ =
      text_of(statistics) + (parts ? std::to_string(hash_of_bytes(marks_of(*parts))) : "");
  note_field_keys(statistics);
  statistics.trained_on = training_history(settings, *samples_, inherited, parts);
  statistics_ = text_of(statistics);
}

const std::vector<int64_t>& Dataset::class_counts() const {
  std::call_once(counts_classes_, [this] {
    if (!description_.target) {
      const at::Tensor positions =
          locate(Split::train, at::arange(description_.samples[Split::train], at::kLong));
      description_.python->object.ask("count_labels", {}, {{"positions", positions}})
          .value.get_to(class_counts_);
      return;
    }
    class_counts_.assign(static_cast<size_t>(description_.classes), 0);
    scan(Split::train, kTargetName, [this](const at::Tensor& rows) {
      const at::Tensor labels = prepare(description_.target.value(), rows);
      for (const int64_t label : std::span(labels.const_data_ptr<int64_t>(), labels.numel())) {
        if (label != description_.ignored_label) {
          ++class_counts_.at(static_cast<size_t>(label));
        }
      }
    });
  });
  return class_counts_;
}

Dataset::Chunk Dataset::read(Split split, const at::Tensor& samples) const {
  const sdk::Tensors unprepared = read_unprepared(split, samples);
  Chunk chunk;
  for (const FieldDescription& field : description_.fields(split)) {
    chunk.push_back(prepare(field, unprepared[field.name]));
  }
  return chunk;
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

at::Tensor Dataset::source_rows(Split split) const {
  at::Tensor rows = locate(split, at::arange(description_.samples[split], at::kLong));
  samples_->keys().find_rows(sources_[split].split, indices_of(rows));
  return rows;
}

at::Tensor Dataset::indices_in_source(Split split) const {
  if (!sources_[split].samples) {
    return {};
  }
  at::Tensor indices = at::empty({description_.samples[split]}, at::kInt);
  in_chunks(indices.numel(), sizeof(int64_t), [&](int64_t first, const at::Tensor& samples) {
    indices.narrow(0, first, samples.numel()).copy_(locate(split, samples));
  });
  return indices;
}

std::string Dataset::source_key(Split split, const FieldDescription& field) const {
  const auto key = field_keys_.find(field.name);
  return c10::str(static_cast<const void*>(samples_.get()), name_of(sources_[split].split),
                  static_cast<int>(field.storage), key != field_keys_.end() ? key->second : 0, ":",
                  field.name);
}

at::Tensor Dataset::read_source(Split split, const FieldDescription& field,
                                at::Device device) const {
  const Split source = sources_[split].split;
  at::Tensor whole = at::empty(sizes_for(samples_->count(source), field),
                               at::TensorOptions(device).dtype(scalar_type_of(field.storage)));
  in_chunks(whole.size(0), description_.sample_bytes(split),
            [&](int64_t first, const at::Tensor& samples) {
              whole.narrow(0, first, samples.numel())
                  .copy_(prepare(field, samples_->read(source, samples)[field.name]));
            });
  return whole;
}

/// Scaling is left out, since it is applied as a batch is gathered.
void Dataset::note_field_keys(const Statistics& statistics) {
  field_keys_[kTargetName] = hash_of_bytes(text_of({.target = statistics.target}));
  if (statistics.input) {
    InputStatistics stored{.columns = statistics.input->columns};
    for (Column& column : stored.columns) {
      column.mean = samples_->has_gaps() ? column.mean : 0;
    }
    stored.mean = scale_.origin.defined() ? doubles_of(scale_.origin) : stored.mean;
    field_keys_[kInputName] = hash_of_bytes(text_of({.input = stored}));
  }
}

at::Tensor Dataset::locate(Split split, const at::Tensor& samples) const {
  if (!sources_[split].samples) {
    return samples;
  }
  at::Tensor indices = samples.clone(at::MemoryFormat::Contiguous);
  sources_[split].samples->look_up(indices_of(indices));
  return indices;
}

sdk::Tensors Dataset::read_unprepared(Split split, const at::Tensor& samples) const {
  return samples_->read(sources_[split].split, locate(split, samples));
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
    if (description_.python && description_.python->is_exact && field.type == at::kLong) {
      description_.inputs.push_back({field.name, field.shape, Storage::integers, 1});
      continue;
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
  const bool has_fold = settings.has("dataset.fold");
  if (description_.samples[Split::val] > 0 &&
      (has_fold || settings.get<double>("dataset.val_fraction") > 0)) {
    const std::string key = has_fold ? "folds" : "val_fraction";
    throw SettingError("dataset." + key, "the data set has both a `val` split and `" + key + "`",
                       "remove one of them");
  }
  SampleTraits traits{.count = description_.samples[Split::train],
                      .groups = samples_->keys().groups(Split::train),
                      .times = samples_->keys().times(Split::train)};
  if (target_->has_classes()) {
    traits.classes = &samples_->summary().labels[Split::train];
  }
  std::optional<Holdout> parts = choose_holdout(settings, traits);
  if (parts) {
    const DataLoader& loader = description_.loaders[Split::train];
    if (loader.is_sampled || loader.is_sequential || loader.counts_batches) {
      throw SettingError(has_fold ? "dataset.folds" : "dataset.val_fraction",
                         "no part can be held out of a `train` that has a sampler or is a stream",
                         "give the data set a `val` split");
    }
    description_.loaders[Split::val] = {.batch_size = loader.batch_size, .streams = loader.streams};
    if (traits.groups.empty() && traits.times.empty() && inherited.trains &&
        !settings.get_or("dataset.allow_overlap", false)) {
      check_near_duplicates(*samples_, target_->has_classes());
    }
    if (!traits.times.empty() && settings.get<int64_t>("dataset.split_seed") != 0) {
      warnings_.push_back({false, "dataset.split_seed",
                           "`time` chooses what is held out, so `split_seed` has no effect"});
    }
    keep_ancestors_holdout(settings, *samples_, inherited, *parts, warnings_);
    sources_[Split::train] = {Split::train, std::make_shared<const SampleSet>(parts->kept)};
    sources_[Split::val] = {Split::train, std::make_shared<const SampleSet>(parts->held_out)};
    description_.samples[Split::train] = parts->kept.size();
    description_.samples[Split::val] = parts->held_out.size();
    target_->lend_training_targets_to_validation();
  }
  return parts;
}

InputStatistics Dataset::prepare_input(const Settings& settings, SavedPreprocessing& inherited) {
  std::vector<Column> columns = choose_columns(inherited);
  InputFacts facts{description_.find_input(kInputName), samples_.get()};
  description_.trained_shape = check_axes(*facts.field, inherited, warnings_);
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
