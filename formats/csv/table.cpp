#include "formats/csv/table.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>

#include "formats/bytes.h"
#include "formats/csv/decimal_mark.h"
#include "formats/csv/header.h"
#include "formats/csv/number.h"
#include "formats/csv/rows.h"
#include "formats/csv/target_collector.h"
#include "formats/mapped_file.h"
#include "formats/text/spelling.h"
#include "formats/text/time.h"

namespace packrun::formats::csv {
namespace {

constexpr size_t kMostCategoriesRead = 100'000;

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
  DecimalMark decimal;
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

/// Refuses a table that could only end in the kernel's killing the process.
void require_room(size_t rows, size_t columns) {
  constexpr double kGigabyte = 1e9;
  const double needed = static_cast<double>(rows) * static_cast<double>(columns * sizeof(float));
  const auto memory = static_cast<double>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    throw FormatError(fmt::format(
        "{} rows of {} numbers take {:.1f} GB, and a table must fit in this machine's {:.1f} GB of "
        "memory: list fewer inputs in 'x', or save it for npy or hdf5, which stream",
        rows, columns, needed / kGigabyte, memory / kGigabyte));
  }
}

class TableReader {
 public:
  TableReader(const Header& header, const RowSource& rows, const Options& options)
      : rows_(rows),
        options_(options),
        has_target_(!options.target.empty() && !options.skips_target),
        header_(header) {
    choose_columns(options);
    mark_categorical(options);
    require_room(rows.most_rows, columns_.size());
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
    if (table.rows == 0) {
      throw FormatError(
          header_.row() == 0 && table.dropped_rows.empty() ? "it has no rows"
          : table.dropped_rows.empty()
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
    group_ = find_key("'group'", options.group);
    const std::optional<Column> time = find_key("'time'", options.time);
    for (const std::optional<Column>& key : {group_, time}) {
      excluded.insert(key ? key->position : target);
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
      throw FormatError("every column is the target or is left out, so there are no inputs");
    }
    input_count_ = columns_.size();
    has_time_ = time.has_value();
    if (time) {
      columns_.push_back(*time);
    }
    if (has_target_) {
      columns_.push_back({target});
    }
  }

  std::optional<Column> find_key(const std::string& key, const std::string& name) const {
    if (name.empty() || (options_.may_lack_keys && !header_.has(name))) {
      return std::nullopt;
    }
    return Column{at_place(key, [&] { return header_.find(name); })};
  }

  std::span<Column> inputs() { return std::span(columns_).first(input_count_); }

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
    // Growing would hold the numbers twice. Room that is not used is never touched.
    table.inputs.reserve(is_exact_ ? 0 : rows_.most_rows * input_count_);
    table.exact_inputs.reserve(is_exact_ ? rows_.most_rows * input_count_ : 0);
    table.groups.reserve(group_ ? rows_.most_rows : 0);
    table.times.reserve(has_time_ ? rows_.most_rows : 0);
    TargetCollector targets(rows_.most_rows, !options_.labels.empty());
    size_t total_row = 0;  // the last row, if no other starts as a sum does
    size_t totals = 0;
    int64_t header_record = 0;
    rows_.visit_all([&](const RowReader& row) {
      if (row.number() <= header_.row()) {
        header_record = row.record();
      } else if (!header_.is_repeated_by(row.cells())) {
        const auto samples = static_cast<int64_t>(table.rows);
        table.skipped.resize(row.record() - header_record - 1 - samples, samples);
        check_unnamed_cells(row);
        add_row(row, table, targets);
        total_row = starts_as_total(row) && ++totals == 1 ? row.number() : 0;
      }
    });
    if (total_row != 0) {
      throw FormatError(fmt::format(
          "row {} seems to hold totals, which are no sample: remove it, or else move it up",
          total_row));
    }
    return table;
  }

  void add_row(const RowReader& row, Table& table, TargetCollector& targets) {
    const size_t start = table.rows * input_count_;
    bool has_gap = false;
    for (Column& column : inputs()) {
      const double value = read_input(row, column, table);
      has_gap = has_gap || std::isnan(value);
      if (is_exact_) {
        table.exact_inputs.push_back(value);
      } else {
        table.inputs.push_back(static_cast<float>(value));
      }
    }
    const std::optional<int64_t> group = group_ ? read_group(row, *group_) : 0;
    const std::optional<double> time = has_time_ ? read_time(row, columns_[input_count_]) : 0;
    const std::string_view target = has_target_ ? cell(row, columns_.back()) : "";
    if ((options_.missing == Missing::drop && ((has_target_ && drops_target(target)) || has_gap)) ||
        !group || !time) {
      table.inputs.resize(is_exact_ ? 0 : start);
      table.exact_inputs.resize(is_exact_ ? start : 0);
      table.dropped_rows.push_back(row.number());
      return;
    }
    ++table.rows;
    if (group_) {
      table.groups.push_back(*group);
    }
    if (has_time_) {
      table.times.push_back(*time);
    }
    if (has_target_) {
      if (is_gap(target)) {
        refuse_gap(row, columns_.back(), kRemedyForTarget);
      }
      if (options_.missing == Missing::drop) {
        note_word(target, table);
      }
      targets.add(
          target, row.number(), [&] { return number(target, row.number(), columns_.back()); },
          table.targets);
    }
  }

  /// For a row that has no group or no time.
  std::nullopt_t drop_or_refuse(const RowReader& row, const Column& column) const {
    if (options_.missing != Missing::drop) {
      refuse_gap(row, column, "fill it in, or set 'missing' to drop");
    }
    return std::nullopt;
  }

  std::optional<int64_t> read_group(const RowReader& row, const Column& column) const {
    const std::string_view text = cell(row, column);
    if (is_gap(text)) {
      return drop_or_refuse(row, column);
    }
    return number_of_group(category_of(text), options_.ignores_case);
  }

  std::optional<double> read_time(const RowReader& row, Column& column) {
    const std::string_view text = cell(row, column);
    const std::optional<double> date = is_gap(text) ? std::nullopt : parse_time(text);
    const std::optional<double> time =
        date || is_gap(text) ? date : number(text, row.number(), column);
    if (!time && (is_gap(text) || is_missing_number(text) || text == "NaT")) {
      return drop_or_refuse(row, column);
    }
    if (!time) {
      fail(row.number(), column,
           fmt::format("{} is not a time that has one reading: {}", quoted_text(text),
                       kRemedyForTime));
    }
    if (std::exchange(has_dates_, date.has_value()) == !date) {
      fail(row.number(), column, "the column has both dates and numbers: write all times one way");
    }
    return time;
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
      const size_t position = column.position_of(std::string(text));
      // The limit is on the training part, which a table so far past it cannot be within.
      if (position >= kMostCategoriesRead) {
        fail(row.number(), column,
             "it has more than 1000 categories, which is the limit: if it names the rows, list it "
             "in 'exclude'; else merge the rare ones");
      }
      return static_cast<double>(position);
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
    const Readings readings = read_number(text);
    if (options_.decimal) {
      const auto& [with_point, with_comma] = readings;
      const std::optional<double> value = options_.decimal == '.' ? with_point : with_comma;
      if (!value && (with_point || with_comma)) {
        fail(row, column,
             fmt::format("{} is not a number when 'decimal' is '{}'", quoted_text(text),
                         *options_.decimal));
      }
      return value;
    }
    return column.decimal.pick(readings, text, row);
  }

  Evidence evidence_in_file() const {
    Evidence in_file;
    for (const Column& column : columns_) {
      in_file.point = in_file.point || column.decimal.evidence().point;
      in_file.comma = in_file.comma || column.decimal.evidence().comma;
    }
    return in_file;
  }

  /// Gives each column with ambiguous cells its decimal mark. True if any is a comma.
  bool choose_decimals() {
    const Evidence in_file = evidence_in_file();
    bool changed = false;
    for (Column& column : columns_) {
      DecimalMark& mark = column.decimal;
      const DecimalMark::Verdict verdict = mark.settle(in_file, header_.delimiter());
      const std::string text = quoted_text(mark.ambiguous_text());
      if (verdict == DecimalMark::Verdict::doubtful) {
        fail(mark.ambiguous_row(), column, fmt::format("{} {}", text, kDoubtAboutDecimal));
      }
      if (verdict == DecimalMark::Verdict::assumed) {
        assumed_decimal_ = fmt::format("{}: {}", place(mark.ambiguous_row(), column), text);
      }
      changed = changed || mark.is_comma();
    }
    return changed;
  }

  std::string place(size_t row, const Column& column) const {
    return fmt::format("row {}, column {}", row, quoted_text(header_.names()[column.position]));
  }

  [[noreturn]] void fail(size_t row, const Column& column, std::string_view cause) const {
    throw FormatError(fmt::format("{}: {}", place(row, column), cause));
  }

  const RowSource& rows_;
  const Options& options_;
  bool has_target_;
  const Header& header_;
  size_t input_count_ = 0;
  bool has_time_ = false;
  std::optional<bool> has_dates_;  ///< as times, and not numbers
  std::optional<Column> group_;
  std::vector<Column> columns_;   ///< the inputs, then any time, then any target
  std::vector<size_t> nameless_;  ///< columns that must be empty, or their data would be lost

  // What one pass finds out for the next.
  bool has_dropped_word_ = false;
  bool target_has_text_ = false;
  bool keeps_words_ = false;
  bool is_exact_ = false;
  std::string assumed_decimal_;
};

}  // namespace

Table read_table(const Header& header, const RowSource& rows, const Options& options) {
  return TableReader(header, rows, options).read();
}

Table read_table(const Bytes& file, const Options& options) {
  const Text text = decode(file, options.encoding);
  const Bytes& bytes = text.utf8;
  const Header header(bytes.text(), known_column(options), options.delimiter, options.has_header);
  const auto visit_all = [&](const RowSource::Visitor& visit) {
    size_t left_at_release = bytes.size;
    for (RowReader row(bytes.text(), header.delimiter()); row.next();) {
      visit(row);
      if (left_at_release - row.bytes_left() > kPieceBytes) {
        left_at_release = row.bytes_left();
        release_pages(bytes);
      }
    }
  };
  // Lines may be blank, or inside a cell, but a row has a delimiter for each of its cells.
  const size_t most_rows = std::min(text.most_rows, bytes.size / header.names().size() + 1);
  return read_table(header, {most_rows, visit_all}, options);
}

}  // namespace packrun::formats::csv
