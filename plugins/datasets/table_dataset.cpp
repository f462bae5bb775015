#include "plugins/datasets/table_dataset.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/csv/inputs.h"
#include "formats/csv/targets.h"
#include "formats/listing.h"
#include "plugins/datasets/text_labels.h"

namespace packrun::datasets {
namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using Names = std::vector<std::string>;

csv::Missing missing_rule(const Settings& settings) {
  const auto rule = settings.get<std::string>("missing");
  // The host fills the gaps, since only it knows which rows are trained on.
  return rule == "mean"   ? csv::Missing::keep
         : rule == "drop" ? csv::Missing::drop
                          : csv::Missing::error;
}

csv::TargetKind target_kind(const Settings& settings) {
  const auto target = stated<std::string>(settings, "target");
  return settings.has("labels")                           ? csv::TargetKind::labels
         : target == "classes" || settings.has("classes") ? csv::TargetKind::classes
         : target == "values"                             ? csv::TargetKind::values
                                                          : csv::TargetKind::unstated;
}

Names list_of(const Settings& settings, std::string_view name) {
  return stated<Names>(settings, name).value_or(Names());
}

/// `first` is the first split's table, or null if this is it.
csv::Options options_for(const Settings& settings, const std::string& split,
                         const csv::Table* first) {
  if (!settings.has(split + ".path")) {
    throw ParameterError(
        split, c10::str("'", split, "' needs 'path', as in ", split, ": {path: FILE, y: COLUMN}"));
  }
  const Names shared = first != nullptr ? first->input_names : Names();
  csv::Options options{.target = stated<std::string>(settings, split + ".y").value_or(""),
                       .inputs = shared,
                       .missing = missing_rule(settings),
                       .skips_target = ignores_labels(settings),
                       .missing_values = list_of(settings, "missing_values"),
                       .labels = list_of(settings, "labels"),
                       .group = stated<std::string>(settings, "group").value_or(""),
                       .time = stated<std::string>(settings, "time").value_or(""),
                       .may_lack_keys = split == "test",
                       .ignores_case = stated<bool>(settings, "ignore_case").value_or(false)};
  if (first == nullptr) {
    options.categorical = list_of(settings, "categorical");
    options.excluded = list_of(settings, "exclude");
  } else {
    options.has_header = true;
    for (const csv::Categories& categories : first->categories) {
      options.is_categorical.push_back(categories.has_value());
    }
  }
  if (const std::string key = split + ".x"; settings.has(key)) {
    const auto listed = settings.get<Names>(key);
    if (listed.empty()) {
      throw ParameterError(key, "'x' lists no column: leave it out to use all but the target");
    }
    if (!options.excluded.empty()) {
      throw ParameterError(
          "exclude",
          c10::str("'", key,
                   "' lists the inputs, so 'exclude' has nothing to leave out: remove one"));
    }
    if (!shared.empty() && listed.size() != shared.size()) {
      throw ParameterError(key, c10::str("'", key, "' lists ", listed.size(),
                                         " columns, but the first split has ", shared.size()));
    }
    // The same names mean the same inputs, in whatever order they are listed.
    if (!std::ranges::is_permutation(listed, shared)) {
      options.inputs = listed;
    }
  }
  return options;
}

/// With a row for each sample. It takes over the memory of `values`.
template <typename Number>
at::Tensor tensor_from(std::vector<Number>& values, at::IntArrayRef shape = {-1}) {
  const auto owner = std::make_shared<std::vector<Number>>(std::move(values));
  return at::from_blob(
             owner->data(), {std::ssize(*owner)}, [owner](void* /*data*/) {},
             at::TensorOptions(c10::CppTypeToScalarType<Number>::value))
      .view(shape);
}

at::Tensor take_inputs(csv::Table& table) {
  const std::vector<int64_t> shape{static_cast<int64_t>(table.rows), std::ssize(table.input_names)};
  return table.exact_inputs.empty() ? tensor_from(table.inputs, shape)
                                    : tensor_from(table.exact_inputs, shape);
}

/// In the narrowest type that changes none of them.
template <typename Number>
at::Tensor narrow_tensor_from(std::vector<Number>& values) {
  const bool are_bytes = std::ranges::all_of(values, [](Number value) {
    return !std::signbit(value) && value < 256 && value == static_cast<uint8_t>(value);
  });
  const bool are_floats = std::ranges::all_of(values, [](Number value) {
    return std::abs(static_cast<double>(value)) < std::numeric_limits<float>::max() &&
           static_cast<double>(value) == static_cast<float>(value);
  });
  const at::Tensor wide = tensor_from(values);
  return wide.to(are_bytes ? at::kByte : are_floats ? at::kFloat : wide.scalar_type());
}

std::string dropped_rows(const std::string& split, const csv::Table& table) {
  constexpr size_t kMostListed = 8;
  const size_t count = table.dropped_rows.size();
  Names rows;
  for (size_t index = 0; index < std::min(count, kMostListed); ++index) {
    rows.push_back(std::to_string(table.dropped_rows[index]));
  }
  return c10::str("'missing: drop' leaves out ", count, " of the ", count + table.rows,
                  " rows of '", split, "' (", count == 1 ? "row " : "rows ", listing(rows),
                  count > kMostListed ? c10::str(" and ", count - kMostListed, " more)") : ")",
                  split == "test"
                      ? ", so its metrics cover only the others, and its predictions no "
                        "longer line up with the file; 'missing: mean' keeps every row"
                      : "");
}

void report_gaps(const Settings& settings, const std::string& split, const csv::Options& options,
                 const csv::Table& table) {
  if (!table.dropped_rows.empty()) {
    if (split == "test" && options.target.empty() && !options.skips_target) {
      throw ParameterError("missing", dropped_rows(split, table));
    }
    settings.warn(split + ".path", dropped_rows(split, table));
  }
  if (!table.kept_word.empty() && options.missing != csv::Missing::error) {
    settings.corrects("a category or label such as None was taken for a missing cell");
    if (!settings.has("missing_values")) {
      settings.warn(split + ".path", quoted_text(table.kept_word) +
                                         " is read as a category or label; if it marks a missing "
                                         "cell, list it in 'missing_values'");
    }
  }
}

template <typename Read>
csv::Table read_split(const Settings& settings, const std::string& split, const csv::Table* first,
                      const Read& read_table) {
  const csv::Options options = options_for(settings, split, first);
  csv::Table table = blaming(split + ".path", [&] {
    return read_table(settings.get<std::string>(split + ".path"), options);
  });
  // Without training, the weights name the inputs.
  const bool chooses_inputs = options.inputs.empty() && split == "train";
  if (const std::string* id = chooses_inputs ? csv::find_id_column(table) : nullptr) {
    throw ParameterError(split + ".path",
                         "the column " + quoted_text(*id) +
                             " only numbers the rows, so a model could learn their order from it: "
                             "list it in 'exclude', or list the inputs in 'x' to keep it");
  }
  report_gaps(settings, split, options, table);
  return table;
}

/// A file whose own cells do not show its decimal mark must not be read unlike its fellows.
void check_decimals(const Settings& settings, const Names& splits,
                    const std::vector<csv::Table>& tables) {
  const bool shows_comma = std::ranges::any_of(tables, &csv::Table::shows_comma);
  for (size_t i = 0; shows_comma && i < tables.size(); ++i) {
    if (!tables[i].assumed_decimal.empty()) {
      const std::string key = splits[i] + ".path";
      throw ParameterError(key, c10::str(settings.get<std::string>(key), ": ",
                                         tables[i].assumed_decimal, " ", csv::kDoubtAboutDecimal));
    }
  }
}

void settle_categories(const Settings& settings, std::vector<csv::Table>& tables) {
  const csv::SharedCategories shared = blaming("categorical", [&] {
    return csv::share_categories(tables, stated<bool>(settings, "ignore_case"));
  });
  if (shared.has_joined_spellings) {
    settings.corrects("two spellings of a category were two categories");
  }
  if (shared.has_split_codes) {
    settings.corrects("codes of the same value were one category");
  }
}

}  // namespace

Parameters TableDataset::table_parameters(const std::string& path_help) {
  Parameters parameters;
  for (const std::string split : kSplits) {
    parameters.push_back(optional<File>(split + ".path", path_help));
    parameters.push_back(optional<std::string>(split + ".y", "the target column"));
    parameters.push_back(optional<Names>(split + ".x", "the input columns; else all the others"));
  }
  parameters.push_back(optional<Names>("categorical", "the input columns that are made one-hot"));
  parameters.push_back(
      parameter<std::string>("missing", "error", "what is done about a missing cell")
          .one_of({"error", "drop", "mean"}));
  parameters.push_back(optional<Names>("missing_values",
                                       "cells that are missing in any column, such as NA or -999"));
  parameters.push_back(optional<Names>("exclude", "columns that are not inputs"));
  declare_keys(parameters, "column");
  declare_labels(parameters);
  return parameters;
}

TableDataset::TableDataset(const Settings& settings, std::string_view plugin,
                           const Read& read_table) {
  Names splits;
  std::vector<csv::Table> tables;
  for (const std::string split : kSplits) {
    if (settings.has(split + ".path") || settings.has(split + ".y") || settings.has(split + ".x")) {
      splits.push_back(split);
      tables.push_back(
          read_split(settings, split, tables.empty() ? nullptr : tables.data(), read_table));
    }
  }
  if (splits.empty()) {
    throw std::runtime_error(
        c10::str(plugin, " needs a split, such as train: {path: FILE, y: COLUMN}"));
  }
  check_decimals(settings, splits, tables);
  settle_categories(settings, tables);
  for (size_t i = 0; i < tables.front().input_names.size(); ++i) {
    const csv::Categories& categories = tables.front().categories[i];
    columns_.push_back(
        {tables.front().input_names[i], categories.has_value(), categories.value_or(Names())});
  }
  const std::map<std::string, at::Tensor> targets = take_targets(settings, splits, tables);
  for (size_t i = 0; i < splits.size(); ++i) {
    csv::Table& table = tables[i];
    input_type_ = table.exact_inputs.empty() ? input_type_ : at::kDouble;
    Tensors fields{{"x", take_inputs(table)}};
    if (targets.contains(splits[i])) {
      fields.add("y", targets.at(splits[i]));
    }
    if (!table.groups.empty()) {
      fields.add(kGroupField, tensor_from(table.groups));
    }
    if (!table.times.empty()) {
      fields.add(kTimeField, narrow_tensor_from(table.times));
    }
    splits_[splits[i]] = {std::move(fields), std::move(table.skipped)};
  }
}

int64_t TableDataset::sample_count(const std::string& split) const {
  return splits_.contains(split) ? splits_.at(split).fields.first().size(0) : 0;
}

Tensors TableDataset::read(const std::string& name, const at::Tensor& indices) const {
  const Split& split = splits_.at(name);
  Tensors fields;
  for (const auto& [field, whole] : split.fields) {
    const at::Tensor rows = whole.index_select(0, indices);
    fields.add(field, field == "x"   ? rows.to(input_type_)
                      : field == "y" ? rows.to(class_names_.empty() ? at::kDouble : at::kLong)
                                     : rows);
  }
  if (!split.skipped.empty()) {
    fields.add(kRowField, rows_in_source(indices, split.skipped));
  }
  return fields;
}

/// Of each split that has one.
std::map<std::string, at::Tensor> TableDataset::take_targets(const Settings& settings,
                                                             const Names& splits,
                                                             std::vector<csv::Table>& tables) {
  Names labelled;
  std::vector<csv::TargetColumn> columns;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (!tables[i].targets.distinct.empty()) {
      labelled.push_back(splits[i]);
      columns.push_back({settings.get<std::string>(splits[i] + ".path"),
                         settings.get<std::string>(splits[i] + ".y"),
                         std::move(tables[i].targets)});
    }
  }
  if (labelled.empty()) {
    return {};
  }
  csv::TargetValues values = blaming(labelled.front() + ".y", [&] {
    return csv::read_targets(std::move(columns), target_kind(settings));
  });
  if (values.has_split_codes) {
    settings.corrects("codes of the same value were one class");
  }
  if (!settings.has("missing_values")) {
    refuse_missing_labels(settings, values.labels,
                          "list it in 'missing_values' and set 'missing' to drop");
  }
  settle_labels(settings, values.labels,
                labelled.front() == "train" ? std::optional<size_t>(0) : std::nullopt);
  class_names_ = values.labels.names;
  std::map<std::string, at::Tensor> targets;
  for (size_t i = 0; i < labelled.size(); ++i) {
    targets[labelled[i]] = class_names_.empty() ? narrow_tensor_from(values.splits[i])
                                                : narrow_tensor_from(values.labels.splits[i]);
  }
  return targets;
}

}  // namespace packrun::datasets
