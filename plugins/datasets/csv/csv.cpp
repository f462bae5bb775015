// A table for each split: one column may be the target, and the others are the inputs.
#include <packrun/dataset.h>

#include <algorithm>
#include <limits>

#include "formats/archive/inflate.h"
#include "formats/arrays/array_tensor.h"
#include "formats/csv/inputs.h"
#include "formats/csv/rows.h"
#include "formats/csv/table.h"
#include "formats/csv/targets.h"
#include "formats/listing.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/text_labels.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;
using Names = std::vector<std::string>;

std::optional<char> stated_delimiter(const Settings& settings) {
  if (!settings.has("delimiter")) {
    return std::nullopt;
  }
  const auto text = settings.get<std::string>("delimiter");
  if (text == "tab" || text == "\\t") {
    return '\t';
  }
  if (text.size() != 1 || !csv::is_delimiter(text[0])) {
    throw ParameterError("delimiter",
                         "'delimiter' must be tab, or one ASCII character such as "
                         "\";\", not " +
                             quoted_text(text));
  }
  return text[0];
}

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
                       .delimiter = stated_delimiter(settings),
                       .missing = missing_rule(settings),
                       .skips_target = ignores_labels(settings),
                       .encoding = encoding_of(settings),
                       .has_header = stated<bool>(settings, "header"),
                       .missing_values = list_of(settings, "missing_values"),
                       .labels = list_of(settings, "labels")};
  if (first == nullptr) {
    options.categorical = list_of(settings, "categorical");
    options.excluded = list_of(settings, "exclude");
  } else {
    options.has_header = options.has_header.value_or(true);
    for (const csv::Categories& categories : first->categories) {
      options.is_categorical.push_back(categories.has_value());
    }
  }
  if (settings.has("decimal")) {
    options.decimal = settings.get<std::string>("decimal").front();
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

template <typename Number>
at::Tensor tensor_from(std::vector<Number> values, ElementType type,
                       const std::vector<int64_t>& shape) {
  const auto owner = std::make_shared<std::vector<Number>>(std::move(values));
  return to_tensor({type, shape, contiguous_strides(shape),
                    reinterpret_cast<const std::byte*>(owner->data()), owner});
}

at::Tensor take_inputs(csv::Table& table) {
  const int64_t width = std::ssize(table.input_names);
  const std::vector<int64_t> shape{std::ssize(table.inputs) / width, width};
  return table.exact_inputs.empty()
             ? tensor_from(std::move(table.inputs), ElementType::float32, shape)
             : tensor_from(std::move(table.exact_inputs), ElementType::float64, shape);
}

std::string dropped_rows(const std::string& split, const csv::Table& table) {
  Names rows;
  for (const size_t row : table.dropped_rows) {
    rows.push_back(std::to_string(row));
  }
  return c10::str("'missing: drop' leaves out ", rows.size(), " of the ",
                  rows.size() + table.inputs.size() / table.input_names.size(), " rows of '", split,
                  "' (", rows.size() == 1 ? "row " : "rows ", listing(rows), ")",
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

csv::Table read_split(const Settings& settings, const std::string& split, const csv::Table* first) {
  const csv::Options options = options_for(settings, split, first);
  csv::Table table = blaming(split + ".path", [&] {
    return parse_file(settings.get<std::string>(split + ".path"), [&](const Bytes& file) {
      return csv::read_table(content_of(file, std::numeric_limits<size_t>::max()).text(), options);
    });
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

class Csv : public TensorDataset {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      parameters.push_back(optional<File>(split + ".path", "a CSV file, which may be gzipped"));
      parameters.push_back(optional<std::string>(split + ".y", "the target column"));
      parameters.push_back(optional<Names>(split + ".x", "the input columns; else all the others"));
    }
    parameters.push_back(optional<std::string>("delimiter", "between cells; else it is detected"));
    parameters.push_back(optional<std::string>("decimal", "the decimal mark; else it is detected")
                             .one_of({".", ","}));
    parameters.push_back(optional<Names>("categorical", "the input columns that are made one-hot"));
    parameters.push_back(
        parameter<std::string>("missing", "error", "what is done about a missing cell")
            .one_of({"error", "drop", "mean"}));
    parameters.push_back(optional<Names>(
        "missing_values", "cells that are missing in any column, such as NA or -999"));
    parameters.push_back(optional<Names>("exclude", "columns that are not inputs"));
    parameters.push_back(
        optional<bool>("header", "whether a row names the columns; if not, they count from 0"));
    declare_labels(parameters);
    return parameters;
  }

  explicit Csv(const Settings& settings) {
    Names splits;
    std::vector<csv::Table> tables;
    for (const std::string split : kSplits) {
      if (settings.has(split + ".path") || settings.has(split + ".y") ||
          settings.has(split + ".x")) {
        splits.push_back(split);
        tables.push_back(read_split(settings, split, tables.empty() ? nullptr : tables.data()));
      }
    }
    if (splits.empty()) {
      throw std::runtime_error("csv needs a split, such as train: {path: FILE, y: COLUMN}");
    }
    check_decimals(settings, splits, tables);
    settle_categories(settings, tables);
    input_names_ = tables.front().input_names;
    categories_ = tables.front().categories;
    const bool is_exact = std::ranges::any_of(
        tables, [](const csv::Table& table) { return !table.exact_inputs.empty(); });
    std::map<std::string, at::Tensor> targets = take_targets(settings, splits, tables);
    for (size_t i = 0; i < splits.size(); ++i) {
      Tensors fields{{"x", take_inputs(tables[i]).to(is_exact ? at::kDouble : at::kFloat)}};
      if (targets.contains(splits[i])) {
        fields.add("y", targets.at(splits[i]));
      }
      add_split(splits[i], std::move(fields));
    }
  }

  int64_t class_count() const override { return std::ssize(class_names_); }
  Names class_names() const override { return class_names_; }

  std::vector<Column> columns() const override {
    std::vector<Column> columns;
    columns.reserve(input_names_.size());
    for (size_t i = 0; i < input_names_.size(); ++i) {
      columns.push_back(
          {input_names_[i], categories_[i].has_value(), categories_[i].value_or(Names())});
    }
    return columns;
  }

 private:
  /// Of each split that has one.
  std::map<std::string, at::Tensor> take_targets(const Settings& settings, const Names& splits,
                                                 std::vector<csv::Table>& tables) {
    Names labelled;
    std::vector<csv::TargetColumn> columns;
    for (size_t i = 0; i < splits.size(); ++i) {
      if (!tables[i].targets.empty()) {
        labelled.push_back(splits[i]);
        columns.push_back({settings.get<std::string>(splits[i] + ".path"),
                           settings.get<std::string>(splits[i] + ".y"),
                           std::move(tables[i].targets)});
      }
    }
    if (labelled.empty()) {
      return {};
    }
    csv::TargetValues values = blaming(
        labelled.front() + ".y", [&] { return csv::read_targets(columns, target_kind(settings)); });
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
      const std::vector<int64_t> shape{std::ssize(columns[i].cells)};
      targets[labelled[i]] =
          class_names_.empty()
              ? tensor_from(std::move(values.splits[i]), ElementType::float64, shape)
              : tensor_from(std::move(values.labels.splits[i]), ElementType::int64, shape);
    }
    return targets;
  }

  Names input_names_;
  std::vector<csv::Categories> categories_;
  Names class_names_;
};

}  // namespace

PACKRUN_DATASET(Csv, "Tables in CSV files, with one column as the target")
