#include "runner/worker/data/dataset.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <span>

#include "formats/bytes.h"
#include "formats/listing.h"
#include "runner/protocol/sharing_keys.h"
#include "runner/worker/data/columns.h"
#include "runner/worker/data/holdout.h"
#include "runner/worker/data/input_scale.h"
#include "runner/worker/data/samples.h"
#include "runner/worker/data/target.h"
#include "runner/worker/setting_error.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

// The largest value of an input that holds pixels lies between these.
constexpr double kLeastBrightest = 31;
constexpr double kBrightest = 255;

at::Tensor to_tensor(std::vector<int64_t>& numbers) {
  return at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kLong).clone();
}

std::span<float> floats_of(const at::Tensor& tensor) {
  return {tensor.data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

int64_t bytes_of_sample(const DataDescription& data, Split split) {
  int64_t bytes = 0;
  for (const FieldDescription& field : data.fields(split)) {
    bytes += field.sample_bytes();
  }
  return bytes;
}

FieldDescription describe_input(const FieldSurvey& field, bool holds_quantities) {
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
int64_t ids_known(const Samples& samples, const FieldSurvey& input, const Heritage& heritage) {
  const FieldSurvey* target = samples.survey().find(kTargetName);
  const bool predicts_ids =
      target != nullptr && !input.shape.empty() && target->shape == input.shape;
  return std::max(predicts_ids ? samples.class_count() : 0,
                  heritage.saved.input ? heritage.saved.input->ids : 0);
}

bool holds_pixels(const Samples& samples) {
  const FieldSurvey* input = samples.survey().find(kInputName);
  return input != nullptr && input->smallest.value >= 0 && input->largest.value > kLeastBrightest &&
         input->largest.value <= kBrightest &&
         std::ranges::none_of(samples.legend().columns, &Column::is_categorical);
}

/// A model that flattens its input would not notice.
void check_axes(const FieldDescription& input, const Heritage& heritage,
                std::vector<Finding>& warnings) {
  const std::optional<InputStatistics>& saved = heritage.saved.input;
  if (saved && saved->shape != input.shape &&
      std::ranges::is_permutation(saved->shape, input.shape)) {
    warnings.push_back(
        {false, "dataset",
         c10::str("the weights were trained on samples of shape ", at::IntArrayRef(saved->shape),
                  ", and these have ", at::IntArrayRef(input.shape)),
         "H x W x C images need `channels_last` as it was in training"});
  }
}

}  // namespace

at::ScalarType scalar_type_of(Storage storage) {
  return std::array{at::kByte, at::kFloat, at::kLong}[static_cast<size_t>(storage)];
}

std::vector<int64_t> sizes_for(int64_t rows, const FieldDescription& field) {
  std::vector<int64_t> sizes = field.shape;
  sizes.insert(sizes.begin(), rows);
  return sizes;
}

Dataset::Dataset(const Settings& settings, std::shared_ptr<const Samples> samples,
                 Heritage heritage)
    : samples_(std::move(samples)), warnings_(samples_->warnings()) {
  for (const Split split : kSplits) {
    sources_[split].split = split;
    description_.samples[split] = samples_->count(split);
  }
  target_ = std::make_shared<Target>(settings, *samples_, heritage, warnings_);
  describe_inputs(settings, heritage, target_->is_input());
  hold_out_validation(settings);

  std::vector<Column> columns = choose_columns(heritage);
  const FieldDescription* input = description_.find_input(kInputName);
  if (input != nullptr) {
    check_axes(*input, heritage, warnings_);
  }
  InputFacts facts{input, holds_pixels(*samples_)};
  facts.indicators = encoder_ ? encoder_->indicators() : std::vector<int64_t>();
  if (description_.samples[Split::train] > 0) {
    facts.training_part = [&](const Visitor& visit) { scan_input(Split::train, visit); };
  }
  scale_ = choose_input_scale(settings, facts, heritage, warnings_);
  target_->standardize([&](const Visitor& visit) { scan(Split::train, kTargetName, visit); });
  target_->describe(description_);
  if (target_->is_input() && loss_on_values(settings) == "bce") {
    check_probabilities();
  }

  Statistics statistics{.target = target_->statistics()};
  if (input != nullptr) {
    statistics.input = statistics_of(*input, scale_);
    statistics.input->columns = std::move(columns);
  }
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

void Dataset::read_chunks(Split split,
                          const std::function<void(int64_t, const Chunk&)>& visit) const {
  in_chunks(description_.samples[split], bytes_of_sample(description_, split),
            [&](int64_t first, const at::Tensor& samples) { visit(first, read(split, samples)); });
}

sdk::Tensors Dataset::read_unprepared(Split split, const at::Tensor& samples) const {
  const Source& source = sources_[split];
  return samples_->read(
      source.split, source.samples.defined() ? source.samples.index_select(0, samples) : samples);
}

at::Tensor Dataset::prepare(const FieldDescription& field, const at::Tensor& rows) const {
  const std::vector<int64_t> sizes = sizes_for(rows.size(0), field);
  if (encoder_ && field.name == kInputName) {
    at::Tensor features = at::zeros(sizes, at::kFloat);
    encoder_->encode(floats_of(rows), floats_of(features));
    return features;
  }
  const at::Tensor values = field.name == kTargetName ? target_->prepare(rows) : rows;
  return values.to(scalar_type_of(field.storage)).reshape(sizes).contiguous();
}

void Dataset::scan(Split split, const char* field, const Visitor& visit) const {
  in_chunks(description_.samples[split], bytes_of_sample(description_, split),
            [&](int64_t /*first*/, const at::Tensor& samples) {
              visit(read_unprepared(split, samples)[field]);
            });
}

void Dataset::scan_input(Split split, const Visitor& visit) const {
  const FieldDescription& input = *description_.find_input(kInputName);
  scan(split, kInputName, [&](const at::Tensor& rows) { visit(prepare(input, rows)); });
}

void Dataset::describe_inputs(const Settings& settings, const Heritage& heritage,
                              bool are_targets) {
  for (const FieldSurvey& field : samples_->survey().fields) {
    if (field.name == kTargetName) {
      continue;
    }
    for (const Split split : kSplits) {
      if (description_.samples[split] > 0 && !field.present[split]) {
        throw SettingError(Sighting{0, split}.setting(),
                           c10::str("`", name_of(split), "` lacks the input `", field.name, "`"));
      }
    }
    FieldDescription& input = description_.inputs.emplace_back(
        describe_input(field, are_targets || will_scale(settings, heritage)));
    if (input.name == kInputName && input.storage == Storage::integers) {
      input.value_count = std::max(input.value_count, ids_known(*samples_, field, heritage));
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

void Dataset::hold_out_validation(const Settings& settings) {
  const std::vector<double> no_labels;
  std::optional<Holdout> parts = choose_holdout(
      settings, description_.samples[Split::train], description_.samples[Split::val] > 0,
      target_->has_classes() ? samples_->survey().labels[Split::train] : no_labels);
  if (parts) {
    sources_[Split::train] = {Split::train, to_tensor(parts->kept)};
    sources_[Split::val] = {Split::train, to_tensor(parts->held_out)};
    description_.samples[Split::train] = std::ssize(parts->kept);
    description_.samples[Split::val] = std::ssize(parts->held_out);
    target_->lend_training_targets_to_validation();
  }
}

std::vector<Column> Dataset::choose_columns(Heritage& heritage) {
  const std::vector<Column>& given = samples_->legend().columns;
  if (given.empty() || description_.find_input(kInputName) == nullptr) {
    return {};
  }
  if (heritage.saved.input && !heritage.saved.input->columns.empty()) {
    std::vector<Column> saved = heritage.saved.input->columns;
    const std::string misfit = misfit_of_columns(given, saved);
    const std::vector<std::string> unused = unused_columns(given, saved);
    if (!misfit.empty() && !heritage.skips_layers) {
      throw SettingError("dataset", misfit,
                         "columns are matched by name; to train on others, leave the first layer "
                         "out with `weights_skip`");
    }
    if (!unused.empty() && !heritage.skips_layers) {
      warnings_.push_back({false, "dataset",
                           "the weights were trained without these columns, which are left out: " +
                               formats::listing(unused)});
    }
    if (!heritage.skips_layers || (misfit.empty() && unused.empty())) {
      prepare_columns(saved, heritage.trains);
      return saved;
    }
    heritage.saved.input.reset();
    warnings_.push_back({false, "dataset",
                         "the weights were trained on other columns, so these are measured anew",
                         "`weights_skip` should leave out the first layer"});
  }
  std::vector<Column> measured = measure_columns();
  prepare_columns(measured, false);
  return measured;
}

std::vector<Column> Dataset::measure_columns() {
  const std::vector<Column>& given = samples_->legend().columns;
  ColumnTally tally(given);
  const auto add = [&](const at::Tensor& rows) { tally.add(floats_of(rows)); };
  if (description_.samples[Split::train] > 0) {
    scan(Split::train, kInputName, add);
    return tally.measure(warnings_);
  }
  scan(Split::val, kInputName, add);
  scan(Split::test, kInputName, add);
  const char* remedy = "add the `train` split, or use weights that packrun saved from it";
  if (const std::string* column = tally.find_gap()) {
    throw SettingError("dataset.missing",
                       c10::str("the column ", formats::quoted_text(*column),
                                " needs its mean from a `train` split, and there is none"),
                       remedy);
  }
  if (std::ranges::any_of(given, &Column::is_categorical)) {
    warnings_.push_back(
        {false, "dataset.categorical",
         "categories are taken from these files alone, and the model may know others", remedy});
  }
  return tally.measure(warnings_);
}

void Dataset::prepare_columns(const std::vector<Column>& columns, bool checks_training_part) {
  const std::vector<Column>& given = samples_->legend().columns;
  encoder_ = std::make_shared<const ColumnEncoder>(given, columns);
  std::ranges::find(description_.inputs, kInputName, &FieldDescription::name)->shape = {
      encoder_->width()};
  if (encoder_->indicators().empty()) {
    return;
  }
  for (const Split split : kSplits) {
    // That a held-out part has some rare category is only to be expected.
    if (split == Split::train ? checks_training_part : sources_[split].split == split) {
      ColumnTally tally(given);
      scan(split, kInputName, [&](const at::Tensor& rows) { tally.add(floats_of(rows)); });
      tally.warn_of_new_categories(columns, name_of(split), warnings_);
    }
  }
}

void Dataset::check_probabilities() const {
  for (const Split split : kSplits) {
    scan_input(split, [&](const at::Tensor& rows) {
      const at::Tensor values = scaled(rows, scale_);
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
