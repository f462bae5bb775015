// A table for each split: one column may be the target, and the others are the inputs.
#include <packrun/dataset.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/array_tensor.h"
#include "formats/csv/number.h"
#include "formats/csv/rows.h"
#include "formats/csv/table.h"
#include "formats/csv/targets.h"
#include "formats/inflate.h"
#include "formats/listing.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/array_dataset.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using packrun::datasets::kSplits;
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

/// `shared` are the inputs of the first split, or empty if this is the first.
csv::Options options_for(const Settings& settings, const std::string& split, const Names& shared) {
  if (!settings.has(split + ".path")) {
    throw ParameterError(
        split, c10::str("'", split, "' needs 'path', as in ", split, ": {path: FILE, y: COLUMN}"));
  }
  csv::Options options{
      .target = settings.has(split + ".y") ? settings.get<std::string>(split + ".y") : "",
      .inputs = shared,
      .delimiter = stated_delimiter(settings),
      .missing = missing_rule(settings),
      .skips_target = settings.has("target") && settings.get<std::string>("target") == "input"};
  if (shared.empty() && settings.has("categorical")) {
    options.categorical = settings.get<Names>("categorical");
  }
  if (settings.has("decimal")) {
    options.decimal = settings.get<std::string>("decimal").front();
  }
  if (const std::string key = split + ".x"; settings.has(key)) {
    const auto listed = settings.get<Names>(key);
    if (listed.empty()) {
      throw ParameterError(key, "'x' lists no column: leave it out to use all but the target");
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

/// Whether the first of several inputs runs 0, 1, 2 or 1, 2, 3, as an index with a name does.
bool counts_rows(const csv::Table& table) {
  constexpr size_t kLeastRows = 10;
  const size_t width = table.input_names.size();
  const size_t rows = table.inputs.size() / width;
  const auto last = static_cast<float>(rows + table.dropped_rows.size());
  bool counts = width > 1 && rows >= kLeastRows && !table.categories.front();
  float before = -1;
  for (size_t row = 0; counts && row < rows; ++row) {
    const float cell = table.inputs[row * width];
    counts = cell > before && cell <= last && cell == std::floor(cell);
    before = cell;
  }
  return counts;
}

/// With no column named in the manifest, nothing else shows that a file lacks its header.
bool may_be_data(const Names& header) {
  return header.front() != "0" && std::ranges::all_of(header, [](const std::string& name) {
           const csv::Readings readings = csv::read_number(name);
           return readings.with_point || readings.with_comma;
         });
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
    parameters.push_back(optional<std::string>("target", "what y holds; with input, it is not read")
                             .one_of({"classes", "values", "input"}));
    packrun::datasets::declare_labels(parameters);
    return parameters;
  }

  explicit Csv(const Settings& settings) {
    std::map<std::string, Tensors> fields;
    Names labelled;
    std::vector<csv::TargetColumn> targets;
    for (const std::string split : kSplits) {
      if (settings.has(split + ".path") || settings.has(split + ".y") ||
          settings.has(split + ".x")) {
        csv::TargetColumn target;
        fields[split].add("x", read_split(settings, split, target));
        if (!target.name.empty()) {
          labelled.push_back(split);
          targets.push_back(std::move(target));
        }
      }
    }
    if (fields.empty()) {
      throw std::runtime_error("csv needs a split, such as train: {path: FILE, y: COLUMN}");
    }
    csv::TargetValues values = csv::read_targets(targets);
    for (const std::string& warning : values.warnings) {
      settings.warn(labelled.front() + ".y", warning);
    }
    if (!labelled.empty()) {
      packrun::datasets::settle_labels(
          settings, values.labels,
          labelled.front() == "train" ? std::optional<size_t>(0) : std::nullopt);
    }
    class_names_ = values.labels.names;
    for (size_t i = 0; i < labelled.size(); ++i) {
      const std::vector<int64_t> shape{std::ssize(targets[i].cells)};
      fields[labelled[i]].add(
          "y", !class_names_.empty()
                   ? tensor_from(std::move(values.labels.splits[i]), ElementType::int64, shape)
                   : tensor_from(std::move(values.splits[i]), ElementType::float64, shape));
    }
    for (auto& [split, tensors] : fields) {
      add_split(split, std::move(tensors));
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
  /// Returns the inputs, and fills in `target`.
  at::Tensor read_split(const Settings& settings, const std::string& split,
                        csv::TargetColumn& target) {
    csv::Options options = options_for(settings, split, input_names_);
    options.categories = categories_;
    const auto path = settings.get<std::string>(split + ".path");
    csv::Table table;
    try {
      table = parse_file(path, [&](const Bytes& file) {
        return csv::read_table(content_of(file, std::numeric_limits<size_t>::max()).text(),
                               options);
      });
    } catch (const FormatError& error) {
      throw ParameterError(split + ".path", error.what());
    }
    if (input_names_.empty()) {
      input_names_ = table.input_names;
      // Without training, the weights may name the inputs.
      if (options.inputs.empty() && split == "train" && counts_rows(table)) {
        settings.warn(split + ".path", "the column " + quoted_text(input_names_.front()) +
                                           " only counts the rows, and is used as an input; list "
                                           "the inputs in 'x' to leave it out");
      }
      if (options.inputs.empty() && options.target.empty() && may_be_data(input_names_)) {
        settings.warn(split + ".path",
                      "the first row holds only numbers, and is taken for the "
                      "names of the columns; if it is data, add a header row");
      }
    }
    if (!table.dropped_rows.empty()) {
      settings.warn(split + ".path", dropped_rows(split, table));
    }
    categories_ = std::move(table.categories);
    target = {path, options.skips_target ? "" : options.target, std::move(table.targets)};
    const int64_t rows = std::ssize(table.inputs) / std::ssize(input_names_);
    return tensor_from(std::move(table.inputs), ElementType::float32,
                       {rows, std::ssize(input_names_)});
  }

  Names input_names_;
  std::vector<csv::Categories> categories_;
  Names class_names_;
};

}  // namespace

PACKRUN_DATASET(Csv, "Tables in CSV files, with one column as the target")
