#include "runner/worker/plugin_host/plugin_dataset.h"

#include <algorithm>
#include <array>

#include "runner/support/python.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/plugin_host/reply.h"

namespace packrun::worker {

PluginDataset::PluginDataset(const Settings& settings) {
  if (settings.has(kPythonRequestKey)) {
    object_ = python_ = std::make_shared<PythonData>(settings.get<std::string>(kPythonRequestKey));
    table_ = &python_dataset_table();
    warnings_ = python_->files;
    return;
  }
  const PluginLibrary& library = load_plugin(settings.get<Path>("dataset.plugin").resolved);
  table_ = library.table->dataset;
  PluginSettings values(library, settings, "dataset.");
  const bool is_packruns = is_built_in(settings.get<Path>("dataset.plugin").resolved);
  if (is_packruns) {
    // A plugin cannot tell where packrun's Python is.
    values.add("packrun.parquet_command", python_command("packrun._parquet"));
  }
  Reply reply("dataset");
  void* object = nullptr;
  seed_cpu_generator(0);
  reply.check(table_->create(values.view(), reply.get(), &object));
  object_ = {object, table_->destroy};
  warnings_ = std::move(reply.warnings);
  if (!is_packruns) {
    refuse_misnamed_splits();
  }
}

/// A plugin cannot list its splits, so it is asked for the other names that they go by.
void PluginDataset::refuse_misnamed_splits() const {
  const auto has = [&](const char* name) {
    Reply reply("dataset");
    int64_t count = 0;
    return table_->sample_count(object_.get(), name, reply.get(), &count) == 0 && count > 0;
  };
  const std::array<std::vector<const char*>, kSplits.size()> other_names{{
      {"training", "trn", "Train", "TRAIN"},
      {"valid", "validation", "validate", "dev", "devel", "development", "eval", "evaluation",
       "holdout", "Val", "Valid", "Validation", "VAL"},
      {"testing", "tst", "Test", "TEST"},
  }};
  for (const Split split : kSplits) {
    const std::vector<const char*>& names = other_names[static_cast<size_t>(split)];
    // One that answers to any name has no such split.
    if (has(name_of(split)) || has("no such split")) {
      continue;
    }
    if (const auto found = std::ranges::find_if(names, has); found != names.end()) {
      throw SettingError("dataset", c10::str("the data set has a split named `", *found,
                                             "`, which would never be read: name it train, val "
                                             "or test"));
    }
  }
}

int64_t PluginDataset::sample_count(Split split) const {
  Reply reply("dataset");
  int64_t count = 0;
  reply.check(table_->sample_count(object_.get(), name_of(split), reply.get(), &count));
  return std::max<int64_t>(count, 0);
}

int64_t PluginDataset::class_count() const {
  Reply reply("dataset");
  int64_t count = 0;
  reply.check(table_->class_count(object_.get(), reply.get(), &count));
  return count;
}

Legend PluginDataset::legend() const {
  Reply reply("dataset");
  if (table_->size > offsetof(PackrunDatasetTable, legend) && table_->legend != nullptr) {
    reply.check(table_->legend(object_.get(), reply.get()));
  }
  return std::move(reply.legend);
}

Tensors PluginDataset::read(Split split, const at::Tensor& indices) const {
  Reply reply("dataset");
  Tensors fields = reply.check(
      table_->read(object_.get(), name_of(split), sdk::detail::to_c(indices), reply.get()));
  for (const auto& [name, tensor] : fields) {
    if (!tensor.defined() || !tensor.is_cpu() || tensor.is_complex() || tensor.dim() == 0 ||
        tensor.size(0) != indices.size(0)) {
      throw SettingError("dataset", c10::str("the plugin must give `", name,
                                             "` as a CPU tensor of real numbers, with a row for "
                                             "each index that it is asked for"));
    }
  }
  return fields;
}

}  // namespace packrun::worker
