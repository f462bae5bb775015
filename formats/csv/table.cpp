#include "formats/csv/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>
#include <unordered_map>

#include "formats/bytes.h"
#include "formats/csv/header.h"
#include "formats/csv/number.h"
#include "formats/csv/rows.h"

namespace packrun::formats::csv {
namespace {

/// The decimal marks that some cells could only be read with.
struct Evidence {
  bool point = false;
  bool comma = false;
};

/// Compares what rounding to 32 bits does to a column with how much its numbers differ.
class Rounding {
 public:
  void add(double value) {
    const double step = value - mean_;
    mean_ += step / ++count_;
    squares_ += step * (value - mean_);
    largest_error_ = std::max(largest_error_, std::abs(value - static_cast<float>(value)));
  }

  bool blurs() const {
    constexpr double kHarmlessShare = 1e-5;  // of the standard deviation
    return count_ > 0 && largest_error_ > kHarmlessShare * std::sqrt(squares_ / count_);
  }

 private:
  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
  double largest_error_ = 0;
};

struct Column {
  size_t position;
  char decimal = '.';  ///< for cells that can be read both ways
  Evidence evidence;
  size_t ambiguous_row = 0;  ///< of the first such cell, or 0
  std::string ambiguous_text;
  bool has_unmarked = false;  ///< some number has neither a point nor a comma
  Rounding rounding;
  Categories categories;
  std::unordered_map<std::string, size_t> category_positions;

  size_t position_of(const std::string& category) {
    const auto [entry, is_new] =
        category_positions.try_emplace(category, category_positions.size());
    if (is_new) {
      categories.value().push_back(category);
    }
    return entry->second;
  }
};

/// A column by which the header can be found; empty if there is none.
std::string_view known_column(const Options& options) {
  if (!options.target.empty()) {
    return options.target;
  }
  const std::vector<std::string>& names =
      options.inputs.empty() ? options.categorical : options.inputs;
  return names.empty() ? std::string_view() : names.front();
}

bool starts_as_total(const RowReader& row) {
  const std::string_view first = row.cells().front().text;
  return first == "Total" || first == "TOTAL" || first == "Totals" || first == "Total:" ||
         first == "Grand Total" || first == "Sum";
}

class TableReader {
 public:
  TableReader(std::string_view text, const Options& options)
      : text_(text),
        options_(options),
        has_target_(!options.target.empty() && !options.skips_target),
        header_(text, known_column(options), options.delimiter, options.has_header) {
    choose_columns(options);
    mark_categorical(options);
  }

  Table read() {
    Table table = read_rows();
    // Whether 1,234 is about one or about a thousand is known only once all cells have been seen.
    // So is whether NA is a label, and whether 32 bits will do.
    const bool changes_decimals = choose_decimals();
    keeps_words_ = has_dropped_word_ && options_.labels.empty() && target_has_text_;
    if (changes_decimals || keeps_words_) {
      table = {};
      table = read_rows();
    }
    is_exact_ = std::ranges::any_of(inputs(), &Rounding::blurs, &Column::rounding);
    if (is_exact_) {
      table = {};
      table = read_rows();
    }
    if (table.inputs.empty()) {
      throw FormatError(
          table.dropped_rows.empty()
              ? fmt::format("there is no data below the header in row {}", header_.row())
              : "every row has a missing cell, so 'missing: drop' leaves none: list the inputs in "
                "'x' without the column that is empty, or use 'missing: mean'");
    }
    for (const Column& column : inputs()) {
      table.input_names.push_back(header_.names()[column.position]);
      table.categories.push_back(column.categories);
    }
    table.shows_comma = evidence_in_file().comma;
    table.assumed_decimal = assumed_decimal_;
    return table;
  }

 private:
  void choose_columns(const Options& options) {
    const size_t target =
        options.target.empty() ? header_.names().size() : header_.find(options.target);
    std::set<size_t> excluded;
    for (const std::string& name : options.excluded) {
      excluded.insert(at_place("'exclude'", [&] { return header_.find(name); }));
    }
    for (const std::string& name : options.inputs) {
      columns_.push_back({header_.find(name)});
      if (columns_.back().position == target) {
        throw FormatError(
            fmt::format("the column {} is both an input and the target", quoted_text(name)));
      }
    }
    const std::vector<std::string>& names = header_.names();
    for (size_t position = 0; options.inputs.empty() && position < names.size(); ++position) {
      if (names[position].empty()) {
        // Those before any name are an index.
        if (!columns_.empty() || position > target) {
          nameless_.push_back(position);
        }
      } else if (position != target && !excluded.contains(position)) {
        columns_.push_back({header_.find(names[position])});
      }
    }
    if (columns_.empty()) {
      throw FormatError(fmt::format("row {} names no column but the target, so there are no inputs",
                                    header_.row()));
    }
    if (has_target_) {
      columns_.push_back({target});
    }
  }

  std::span<Column> inputs() {
    return std::span(columns_).first(columns_.size() - (has_target_ ? 1 : 0));
  }

  void mark_categorical(const Options& options) {
    for (const std::string& name : options.categorical) {
      const size_t position = at_place("'categorical'", [&] { return header_.find(name); });
      if (has_target_ && position == columns_.back().position) {
        throw FormatError(fmt::format(
            "'categorical' is for inputs, and {} is the target: leave it out, and state 'target: "
            "classes' if it holds numbers",
            quoted_text(name)));
      }
      for (Column& column : inputs()) {
        if (column.position == position) {
          column.categories.emplace();
        }
      }
    }
    for (size_t input = 0; input < options.is_categorical.size(); ++input) {
      if (options.is_categorical[input]) {
        columns_.at(input).categories.emplace();
      }
    }
  }

  Table read_rows() {
    for (Column& column : columns_) {
      column.rounding = {};
    }
    Table table;
    size_t total_row = 0;  // the last row, if no other starts as a sum does
    size_t totals = 0;
    for (RowReader row(text_, header_.delimiter()); row.next();) {
      if (row.number() > header_.row() && !header_.is_repeated_by(row.cells())) {
        check_unnamed_cells(row);
        add_row(row, table);
        total_row = starts_as_total(row) && ++totals == 1 ? row.number() : 0;
      }
    }
    if (total_row != 0) {
      throw FormatError(fmt::format(
          "row {} seems to hold totals, which are no sample: remove it, or else move it up",
          total_row));
    }
    return table;
  }

  void add_row(const RowReader& row, Table& table) {
    const size_t start = table.inputs.size();
    bool has_gap = false;
    for (Column& column : inputs()) {
      const double value = read_input(row, column, table);
      has_gap = has_gap || std::isnan(value);
      table.inputs.push_back(static_cast<float>(value));
      if (is_exact_) {
        table.exact_inputs.push_back(value);
      }
    }
    const std::string_view target = has_target_ ? cell(row, columns_.back()) : "";
    if (options_.missing == Missing::drop && ((has_target_ && drops_target(target)) || has_gap)) {
      table.inputs.resize(start);
      table.exact_inputs.resize(is_exact_ ? start : 0);
      table.dropped_rows.push_back(row.number());
    } else if (has_target_) {
      if (is_gap(target)) {
        refuse_gap(row, columns_.back(), kRemedyForTarget);
      }
      if (options_.missing == Missing::drop) {
        note_word(target, table);
      }
      table.targets.push_back(
          {std::string(target), number(target, row.number(), columns_.back()), row.number()});
    }
  }

  /// Whether the cell is missing in any kind of column.
  bool is_gap(std::string_view text) const {
    return text.empty() ||
           std::ranges::any_of(options_.missing_values, [&](const std::string& mark) {
             return category_of(mark) == category_of(text);
           });
  }

  static void note_word(std::string_view text, Table& table) {
    if (table.kept_word.empty() && is_missing_text(text)) {
      table.kept_word = text;
    }
  }

  /// A word such as NA is missing among numbers, and may be a label among labels.
  bool drops_target(std::string_view text) {
    if (is_gap(text)) {
      return true;
    }
    if (is_missing_text(text)) {
      has_dropped_word_ = true;
      return !keeps_words_ && std::ranges::count(options_.labels, text) == 0;
    }
    if (!target_has_text_) {
      const Readings readings = read_number(text);
      target_has_text_ = !readings.with_point && !readings.with_comma && !marks_missing_value(text);
    }
    return false;
  }

  void check_unnamed_cells(const RowReader& row) const {
    const std::vector<Cell>& cells = row.cells();
    if (cells.size() > header_.names().size()) {
      throw FormatError(fmt::format(
          "row {} has {} cells, but the header in row {} has {}: name every column, and put "
          "quotes around a cell that holds the delimiter",
          row.number(), cells.size(), header_.row(), header_.names().size()));
    }
    for (const size_t position : nameless_) {
      if (position >= cells.size()) {
        break;
      }
      if (!cells[position].text.empty()) {
        throw FormatError(fmt::format(
            "row {}, column {}: {} is in a column with no name: name it, or list the inputs in 'x'",
            row.number(), position + 1, quoted_text(cells[position].text)));
      }
    }
  }

  /// Empty past the end of the row.
  std::string_view cell(const RowReader& row, const Column& column) const {
    if (column.position >= row.cells().size()) {
      return {};
    }
    const Cell& found = row.cells()[column.position];
    if (found.open_quote) {
      fail(row.number(), column,
           fmt::format("the quote that starts {} does not close at the end of a cell",
                       quoted_text(found.text)));
    }
    return found.text;
  }

  [[noreturn]] void refuse_gap(const RowReader& row, const Column& column,
                               std::string_view remedy) const {
    const std::string_view text = cell(row, column);
    std::string cause =
        text.empty() ? "the cell is empty" : quoted_text(text) + " marks a missing value";
    if (column.position >= row.cells().size()) {
      cause += fmt::format(" or missing; the row has no value after column {} of {}",
                           row.cells().size(), header_.names().size());
    }
    fail(row.number(), column, fmt::format("{}: {}", cause, remedy));
  }

  double read_gap(const RowReader& row, const Column& column) const {
    if (options_.missing == Missing::error) {
      refuse_gap(row, column, "fill it in, or set 'missing' to mean or drop");
    }
    return std::numeric_limits<double>::quiet_NaN();
  }

  double read_input(const RowReader& row, Column& column, Table& table) const {
    const std::string_view text = cell(row, column);
    if (is_gap(text)) {
      return read_gap(row, column);
    }
    if (column.categories) {
      note_word(text, table);
      return static_cast<double>(column.position_of(std::string(text)));
    }
    const std::optional<double> value = number(text, row.number(), column);
    if (!value) {
      if (is_missing_number(text)) {
        return read_gap(row, column);
      }
      fail(row.number(), column,
           quoted_text(text) +
               (marks_missing_value(text)
                    ? " is not finite: correct it, or remove the row"
                    : " is not a number: correct it, list the column in "
                      "'categorical' or 'exclude', or list the cell in 'missing_values'"));
    }
    // Halfway from the largest float to the next power of two, from where values round to infinity.
    constexpr double kOverflow = 0x1.ffffffp127;
    if (std::abs(*value) >= kOverflow) {
      fail(row.number(), column, quoted_text(text) + " is too large for a 32-bit float");
    }
    column.rounding.add(*value);
    return *value;
  }

  std::optional<double> number(std::string_view text, size_t row, Column& column) const {
    const auto [with_point, with_comma] = read_number(text);
    if (options_.decimal) {
      const std::optional<double> value = options_.decimal == '.' ? with_point : with_comma;
      if (!value && (with_point || with_comma)) {
        fail(row, column,
             fmt::format("{} is not a number when 'decimal' is '{}'", quoted_text(text),
                         *options_.decimal));
      }
      return value;
    }
    if (with_point.has_value() != with_comma.has_value()) {
      (with_point ? column.evidence.point : column.evidence.comma) = true;
      return with_point ? with_point : with_comma;
    }
    column.has_unmarked = column.has_unmarked || (with_point && with_point == with_comma);
    if (with_point != with_comma && column.ambiguous_row == 0) {
      column.ambiguous_row = row;
      column.ambiguous_text = text;
    }
    return column.decimal == '.' ? with_point : with_comma;
  }

  Evidence evidence_in_file() const {
    Evidence in_file;
    for (const Column& column : columns_) {
      in_file.point = in_file.point || column.evidence.point;
      in_file.comma = in_file.comma || column.evidence.comma;
    }
    return in_file;
  }

  /// Gives each column with ambiguous cells its decimal mark. True if any is a comma.
  bool choose_decimals() {
    const Evidence in_file = evidence_in_file();
    bool changed = false;
    for (Column& column : columns_) {
      if (column.ambiguous_row != 0) {
        column.decimal = decimal_of(column, in_file);
        changed = changed || column.decimal == ',';
      }
    }
    return changed;
  }

  char decimal_of(const Column& column, Evidence in_file) {
    const Evidence evidence =
        column.evidence.point || column.evidence.comma ? column.evidence : in_file;
    if (evidence.point != evidence.comma) {
      return evidence.point ? '.' : ',';
    }
    // Where a point groups thousands, commas do not separate cells. Semicolons do, or else the
    // smaller numbers give it away by having no point.
    const char delimiter = header_.delimiter();
    const bool may_group = delimiter == ';' || (delimiter != ',' && column.has_unmarked);
    if (evidence.comma || may_group || column.ambiguous_text.find(',') != std::string::npos) {
      fail(column.ambiguous_row, column,
           fmt::format("{} {}", quoted_text(column.ambiguous_text), kDoubtAboutDecimal));
    }
    if (delimiter != ',') {
      assumed_decimal_ = fmt::format("{}: {}", place(column.ambiguous_row, column),
                                     quoted_text(column.ambiguous_text));
    }
    return '.';
  }

  std::string place(size_t row, const Column& column) const {
    return fmt::format("row {}, column {}", row, quoted_text(header_.names()[column.position]));
  }

  [[noreturn]] void fail(size_t row, const Column& column, std::string_view cause) const {
    throw FormatError(fmt::format("{}: {}", place(row, column), cause));
  }

  std::string_view text_;
  const Options& options_;
  bool has_target_;
  Header header_;
  std::vector<Column> columns_;   ///< the inputs, then any target
  std::vector<size_t> nameless_;  ///< columns that must be empty, or their data would be lost

  // What one pass finds out for the next.
  bool has_dropped_word_ = false;
  bool target_has_text_ = false;
  bool keeps_words_ = false;
  bool is_exact_ = false;
  std::string assumed_decimal_;
};

}  // namespace

Table read_table(std::string_view bytes, const Options& options) {
  const Bytes text = decode(bytes, options.encoding);
  return TableReader(text.text(), options).read();
}

}  // namespace packrun::formats::csv
