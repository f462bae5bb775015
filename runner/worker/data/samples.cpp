#include "runner/worker/data/samples.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "runner/job/python_call.h"
#include "runner/worker/data/input_scale.h"
#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/plugin_host/python_plugin.h"

namespace packrun::worker {
namespace {

constexpr int64_t kChunkBytes = int64_t{4} << 20;
// Small samples take many times their size while they are prepared.
constexpr int64_t kChunkSamples = int64_t{1} << 15;
// A split up to this size stays in memory, so that the plugin reads it only once.
constexpr int64_t kKeptBytes = int64_t{256} << 20;

/// None if the weights know of no such column.
Value categorical_columns(const SavedPreprocessing& inherited) {
  Value::List names;
  if (inherited.saved.input && !inherited.skips_layers) {
    for (const Column& column : inherited.saved.input->columns) {
      if (column.is_categorical) {
        names.push_back({column.name});
      }
    }
  }
  return names.empty() ? Value{} : Value{std::move(names)};
}

/// The checks would refuse a table's missing cells.
sdk::Tensors without_gaps(const sdk::Tensors& chunk) {
  sdk::Tensors filled;
  for (const auto& [name, tensor] : chunk) {
    filled.add(name, name == kInputName ? tensor.masked_fill(tensor.isnan(), 0) : tensor);
  }
  return filled;
}

void add_rows(const at::Tensor& field, uint64_t key, std::span<uint64_t> hashes) {
  const at::Tensor rows =
      (field.scalar_type() == at::kByte ? field : field.to(at::kFloat)).contiguous();
  const size_t size = rows.nbytes() / hashes.size();
  const auto* row = static_cast<const char*>(rows.const_data_ptr());
  for (uint64_t& hash : hashes) {
    hash += kernels::mix(key, hash_of_bytes({row, size}));
    row += size;
  }
}

/// A category counts by its name, since its number depends on the file.
void add_cells(const at::Tensor& table, const std::vector<Column>& columns,
               std::span<uint64_t> hashes) {
  const at::Tensor cells = table.to(at::kFloat);
  for (size_t index = 0; index < columns.size(); ++index) {
    const uint64_t key = hash_of_bytes(columns[index].name);
    const std::vector<std::string>& categories = columns[index].categories;
    const float* column = cells.const_data_ptr<float>() + index;
    for (size_t row = 0; row < hashes.size(); ++row) {
      const float cell = column[row * columns.size()];
      if (cell >= 0 && cell < static_cast<float>(categories.size())) {
        hashes[row] += kernels::mix(key, hash_of_bytes(categories[static_cast<size_t>(cell)]));
      } else if (!std::isnan(cell)) {
        hashes[row] += kernels::mix(key, std::bit_cast<uint32_t>(cell));
      }
    }
  }
}

void hash_inputs(const sdk::Tensors& chunk, const Legend& legend, std::span<uint64_t> hashes) {
  for (const auto& [name, tensor] : chunk) {
    if (name == kInputName && !legend.columns.empty()) {
      add_cells(tensor, legend.columns, hashes);
    } else if (name != kTargetName) {
      add_rows(tensor, hash_of_bytes(name), hashes);
    }
  }
  for (uint64_t& hash : hashes) {
    hash &= kLargestHash;
  }
}

}  // namespace

void in_chunks(int64_t count, int64_t sample_bytes,
               const std::function<void(int64_t, const at::Tensor&)>& visit) {
  const int64_t rows =
      std::clamp<int64_t>(kChunkBytes / std::max<int64_t>(1, sample_bytes), 1, kChunkSamples);
  for (int64_t first = 0; first < count; first += rows) {
    visit(first, at::arange(first, std::min(count, first + rows), at::kLong));
  }
}

std::string Samples::python_request(const Settings& job, const SavedPreprocessing& inherited) {
  return python_data_request(job, will_scale(job, inherited) ||
                                      job.get<bool>("dataset.normalize_y") ||
                                      job.get_or("augment.mixup", 0.0) > 0);
}

Settings Samples::settings_for(const Settings& job, const SavedPreprocessing& inherited) {
  Settings settings;
  if (is_python(job, "dataset")) {
    settings.set(kPythonRequestKey, {python_request(job, inherited)});
    settings.set("dataset.call", {python_call(job, "dataset.")});
  }
  for (const char* key : {"dataset.plugin", "dataset.channels_last"}) {
    settings.set(key, job.at(key));
  }
  settings.set("ignore_index", {ignored_label(job)});
  for (const char* key : {kGroupKey, kTimeKey}) {
    if (const Value* value = job.find(key)) {
      settings.set(key, *value);
    }
  }
  if (job.get_or<std::string>("dataset.target", "") == "input") {
    settings.set("dataset.target", {"input"});
  }
  const PluginLibrary& library = load_plugin(job.get<Path>("dataset.plugin").resolved);
  for (const Parameter& parameter : library.description.parameters) {
    const std::string key = "dataset." + parameter.name;
    if (const Value* value = job.find(key)) {
      settings.set(key, *value);
    } else if (key.ends_with(".*")) {
      const std::string prefix = key.substr(0, key.size() - 1);
      for (const auto& [name, each] : job.flatten(prefix)) {
        settings.set(prefix + name, each);
      }
    } else if (key == kCategoricalKey) {
      settings.set(key, categorical_columns(inherited));
    }
  }
  return settings;
}

Samples::Samples(const Settings& settings)
    : plugin_(settings),
      python_(plugin_->python()),
      channels_last_(settings.get<bool>("dataset.channels_last")),
      ignores_target_(settings.get_or<std::string>("dataset.target", "") == "input"),
      class_count_(plugin_->class_count()),
      legend_(plugin_->legend()),
      warnings_(plugin_->warnings()),
      reading_(hash_of_bytes(reading_options(settings))),
      keys_(settings) {
  // The built-in tables are in memory already, and Python keeps what it can.
  const bool may_keep = !python_ && (legend_.columns.empty() ||
                                     !is_built_in(settings.get<Path>("dataset.plugin").resolved));
  summary_.ignored_label = static_cast<double>(ignored_label(settings));
  for (const Split split : kSplits) {
    counts_[split] = plugin_->sample_count(split);
    const std::string files = files_of_split(settings, split);
    files_[split] = files.empty() ? 0 : hash_of_bytes(files);
    read_every_sample(split, may_keep);
  }
  keys_.finish();
  if (std::ranges::all_of(
          kSplits, [&](Split split) { return counts_[split] == 0 || !kept_[split].empty(); })) {
    plugin_.reset();
  }
}

sdk::Tensors Samples::read(Split split, const at::Tensor& indices) const {
  if (kept_[split].empty()) {
    return read_plugin(split, indices);
  }
  sdk::Tensors fields;
  for (const auto& [name, whole] : kept_[split]) {
    fields.add(name, whole.index_select(0, indices));
  }
  return fields;
}

sdk::Tensors Samples::read_plugin(Split split, const at::Tensor& indices) const {
  return arrange(plugin_.value().read(split, indices));
}

sdk::Tensors Samples::arrange(const sdk::Tensors& chunk) const {
  sdk::Tensors fields;
  for (const auto& [name, given] : chunk) {
    if ((ignores_target_ && name == kTargetName) || keys_.hides(name)) {
      continue;
    }
    const at::Tensor tensor = name == kInputName ? arrange_input(given) : given;
    // LibTorch can do little with wide unsigned types but convert them.
    const bool is_awkward = c10::isBarebonesUnsignedType(tensor.scalar_type());
    fields.add(name, is_awkward ? tensor.to(at::kLong) : tensor.detach());
  }
  return fields;
}

at::Tensor Samples::arrange_input(const at::Tensor& input) const {
  const at::IntArrayRef shape = input.sizes().slice(1);
  if (channels_last_ && shape.size() != 3) {
    throw SettingError(
        "dataset.channels_last",
        c10::str("`channels_last` is for H x W x C images, and a sample has the shape ", shape));
  }
  if (legend_.columns.empty()) {
    return channels_last_ ? input.permute({0, 3, 1, 2}) : input;
  }
  if (!shape.equals({std::ssize(legend_.columns)})) {
    throw SettingError("dataset", c10::str("the plugin names ", legend_.columns.size(),
                                           " columns, and a sample of `x` has the shape ", shape));
  }
  return (input.scalar_type() == at::kFloat ? input : input.to(at::kDouble)).contiguous();
}

void Samples::read_every_sample(Split split, bool may_keep) {
  const int64_t samples = counts_[split];
  if (samples == 0) {
    return;
  }
  const sdk::Tensors example = read_plugin(split, at::arange(1, at::kLong));
  int64_t sample_bytes = 1;
  for (const sdk::NamedTensor& field : example) {
    sample_bytes += static_cast<int64_t>(field.tensor.nbytes());
  }
  if (may_keep && samples <= kKeptBytes / sample_bytes) {
    for (const auto& [name, tensor] : example) {
      std::vector<int64_t> sizes = tensor.sizes().vec();
      sizes.front() = samples;
      kept_[split].add(name, at::empty(sizes, tensor.options()));
    }
  }
  summary_.labels[split] = SampleLabels(samples);
  in_chunks(samples, sample_bytes, [&](int64_t first, const at::Tensor& indices) {
    const sdk::Tensors given = plugin_.value().read(split, indices);
    keys_.add(split, first, samples, given);
    const sdk::Tensors chunk = arrange(given);
    has_gaps_ =
        has_gaps_ || (!legend_.columns.empty() && chunk[kInputName].isnan().any().item<bool>());
    summary_.add(split, first, legend_.columns.empty() ? chunk : without_gaps(chunk));
    std::vector<uint64_t> hashes(indices.size(0));
    hash_inputs(chunk, legend_, hashes);
    hashes_[split].add(hashes);
    for (const auto& [name, whole] : kept_[split]) {
      whole.narrow(0, first, indices.size(0)).copy_(chunk[name]);
    }
  });
}

}  // namespace packrun::worker
