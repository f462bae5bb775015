#include "formats/csv/header.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "formats/bytes.h"
#include "formats/csv/number.h"
#include "formats/listing.h"

namespace packrun::formats::csv {
namespace {

// The earlier ones are the less likely to be part of a cell, and win a tie.
constexpr std::string_view kDelimiters = "\t;,| ";
constexpr size_t kRowsSearched = 100;

std::string_view column_name(const std::vector<Cell>& cells, size_t column) {
  std::string_view name = cells[column].text;
  if (column == 0 && name.starts_with("# ")) {  // numpy.savetxt writes the header as a comment
    name = trim(name.substr(1));
  }
  return name.starts_with("Unnamed: ") ? std::string_view() : name;
}

std::vector<std::string> column_names(const std::vector<Cell>& cells, char delimiter) {
  std::vector<std::string> names;
  const bool comment_mark = delimiter == ' ' && cells.front().text == "#";
  for (size_t column = comment_mark ? 1 : 0; column < cells.size(); ++column) {
    names.emplace_back(column_name(cells, column));
  }
  return names;
}

bool is_number_cell(std::string_view cell) {
  const Readings readings = read_number(cell);
  return readings.with_point || readings.with_comma;
}

/// A row that may be the header.
struct Candidate {
  char delimiter;
  size_t row;
  std::vector<std::string> names;
  bool has_known = false;
  bool spans_table = false;  ///< it is as wide as the rows around it, which a title is not
  size_t rows_split = 0;     ///< by the delimiter; it counts only when no column is known

  auto merit() const { return std::tuple(has_known, spans_table, rows_split); }
};

/// R's write.table names every column but the first, which holds the rows' names. `rows` is at the
/// header, and `has_known` says that it is no title.
bool precedes_row_names(RowReader rows, char delimiter, const std::string& known, bool has_known) {
  if (!has_known && !(known.empty() && std::ranges::all_of(rows.cells(), &Cell::is_quoted))) {
    return false;
  }
  const size_t width = rows.cells().size() + 1;
  std::set<std::string> names;
  while (names.size() < kRowsSearched && rows.next()) {
    const Cell& first = rows.cells().front();
    // Between commas, the extra cell may be half of a number such as 1,5.
    if (rows.cells().size() != width ||
        (delimiter == ',' && is_number_cell(first.text) && !first.is_quoted) ||
        (names.empty() && has_known &&
         std::ranges::any_of(rows.cells(),
                             [&](const Cell& cell) { return folded(cell.text) == known; })) ||
        !names.emplace(first.text).second) {
      return false;
    }
  }
  return !names.empty();
}

std::optional<Candidate> best_row(std::string_view text, char delimiter, const std::string& known) {
  std::vector<size_t> widths;
  RowReader sample(text, delimiter);
  for (size_t i = 0; i < kRowsSearched && sample.next(); ++i) {
    if (sample.cells().size() > 1) {
      widths.push_back(sample.cells().size());
    }
  }
  std::ranges::sort(widths);
  std::optional<Candidate> best;
  RowReader rows(text, delimiter);
  for (size_t seen = 0; seen < widths.size() && rows.next();) {
    if (rows.cells().size() == 1) {
      continue;
    }
    ++seen;
    Candidate row{delimiter, rows.number(), column_names(rows.cells(), delimiter)};
    row.rows_split = known.empty() ? widths.size() : 0;
    row.has_known = !known.empty() && std::ranges::any_of(row.names, [&](const std::string& name) {
      return folded(name) == known;
    });
    row.spans_table = rows.cells().size() >= widths[widths.size() / 2];
    if (seen == 1 && precedes_row_names(rows, delimiter, known, row.has_known)) {
      row.names.emplace(row.names.begin());
      row.spans_table = true;
      return row;
    }
    if (!best || row.merit() > best->merit()) {
      best = std::move(row);
    }
    if (best->has_known && best->spans_table) {
      break;
    }
  }
  return best;
}

/// The delimiter that Excel's first line `sep=;` declares.
std::optional<char> declared_delimiter(std::string_view text) {
  text.remove_prefix(text.starts_with('"') ? 1 : 0);
  constexpr std::string_view kStart = "sep=";
  if (text.size() > kStart.size() && text.starts_with(kStart) &&
      is_delimiter(text[kStart.size()])) {
    return text[kStart.size()];
  }
  return std::nullopt;
}

Candidate find_header(std::string_view text, std::string_view known, std::optional<char> stated) {
  stated = stated ? stated : declared_delimiter(text);
  std::optional<Candidate> best;
  for (const char delimiter : stated ? std::string(1, *stated) : std::string(kDelimiters)) {
    std::optional<Candidate> row = best_row(text, delimiter, folded(trim(known)));
    // Any sentence splits at spaces, so they are a last resort.
    if (row && (!best || (delimiter == ' ' ? row->has_known && !best->has_known && row->spans_table
                                           : row->merit() > best->merit()))) {
      best = std::move(row);
    }
  }
  RowReader first(text, stated.value_or('\t'));
  if (first.next() && first.cells().size() == 1) {
    // The spaces of a name are then the only ones.
    const bool is_one_column = known.empty()
                                   ? !best || (best->delimiter == ' ' && best->rows_split == 1 &&
                                               best->row == first.number() &&
                                               trim(text).find('\n') != std::string_view::npos)
                                   : folded(first.cells().front().text) == folded(trim(known)) &&
                                         !(best && best->has_known);
    if (is_one_column) {
      return {stated.value_or('\t'), first.number(), column_names(first.cells(), '\t')};
    }
  }
  if (best) {
    return *std::move(best);
  }
  if (trim(text).empty()) {
    throw FormatError("the file is empty");
  }
  throw FormatError(fmt::format(
      "no row has more than one column, and the file starts with {}: set 'delimiter' to the "
      "character between its columns",
      quoted_text(trim(text))));
}

/// Whether at least half of the names are numbers, and not just pandas' 0, 1, 2.
bool may_be_data(const std::vector<std::string>& names) {
  size_t numbers = 0;
  bool counts_up = true;
  for (const std::string& name : names) {
    if (is_number_cell(name)) {
      counts_up = counts_up && name == std::to_string(numbers);
      ++numbers;
    }
  }
  return !counts_up && 2 * numbers >= names.size();
}

}  // namespace

Header::Header(std::string_view text, std::string_view known, std::optional<char> delimiter,
               std::optional<bool> has_header) {
  const bool is_absent = !has_header.value_or(true);
  Candidate found = find_header(text, is_absent ? "" : known, delimiter);
  delimiter_ = found.delimiter;
  row_ = found.row;
  names_ = std::move(found.names);
  if (is_absent) {
    row_ = declared_delimiter(text) ? 1 : 0;
    for (size_t column = 0; column < names_.size(); ++column) {
      names_[column] = std::to_string(column);
    }
  } else if (!has_header && (known.empty() || is_number_cell(known)) && may_be_data(names_)) {
    throw FormatError(fmt::format(
        "row {} holds numbers ({}), and may be a sample or the names of the columns: set 'header' "
        "to false, which numbers the columns from 0, or to true",
        row_, listing(names_)));
  }
  index_names();
}

Header::Header(const RowReader& names) : names_(column_names(names.cells(), delimiter_)) {
  index_names();
}

void Header::index_names() {
  for (size_t column = 0; column < names_.size(); ++column) {
    if (!names_[column].empty()) {
      by_folded_name_.emplace(folded(names_[column]), column);
    }
  }
}

size_t Header::find(std::string_view name) const {
  name = trim(name);
  std::vector<size_t> exact;
  std::vector<size_t> alike;
  for (auto [it, end] = by_folded_name_.equal_range(folded(name)); it != end; ++it) {
    (names_[it->second] == name ? exact : alike).push_back(it->second);
  }
  std::vector<size_t>& matches = exact.empty() ? alike : exact;
  if (matches.size() == 1) {
    return matches.front();
  }
  if (matches.size() > 1) {
    std::ranges::sort(matches);
    throw FormatError(fmt::format("row {}: columns {} and {} are both named {}: rename one", row_,
                                  matches[0] + 1, matches[1] + 1, quoted_text(name)));
  }
  std::vector<std::string> listed;
  for (const std::string& each : names_) {
    listed.push_back(quoted_text(each));
  }
  throw FormatError(
      fmt::format("there is no column {}; {} has {}{}", quoted_text(name),
                  row_ == 0 ? "the file" : fmt::format("row {}", row_), listing(listed),
                  may_be_data(names_)
                      ? ": if these are data, add a header row above them, or set 'header' to false"
                      : ""));
}

bool Header::is_repeated_by(const std::vector<Cell>& cells) const {
  // Numbers can be both names and data, as in pandas' default header 0,1,2.
  return cells.back().text == names_.back() && column_names(cells, delimiter_) == names_ &&
         !read_number(names_.back()).with_point;
}

}  // namespace packrun::formats::csv
