// The formats that programs read.
#include "runner/results/print/output.h"

#include "runner/support/text/spelling.h"

namespace packrun::results {
namespace {

std::string csv_text(std::string text) {
  constexpr std::string_view kFormulaStarts = "=+-@\t\r\n";
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && kFormulaStarts.find(text[first]) != std::string_view::npos) {
    text.insert(text.begin(), '\'');
  }
  // Spreadsheets in some locales split at semicolons or tabs too.
  if (text.find_first_of(",;\t\r\n\"") == std::string::npos) {
    return text;
  }
  return '"' + replaced(text, "\"", "\"\"") + '"';
}

}  // namespace

void print_csv(std::ostream& out, const Table& table) {
  const auto print_line = [&](const auto& field_of) {
    std::string line;
    for (const Column& column : table.columns()) {
      line += &column == &table.columns().front() ? "" : ",";
      line += field_of(column);
    }
    out << line << '\n';
  };
  // The headings of a pivot may be negative numbers.
  print_line([](const Column& column) {
    return number_in(parse_cell(column.name())) ? column.name() : csv_text(column.name());
  });
  for (size_t row = 0; row < table.rows(); ++row) {
    print_line([&](const Column& column) {
      return number_in(column[row]) ? cell_text(column[row]) : csv_text(cell_text(column[row]));
    });
  }
}

void print_json(std::ostream& out, const Table& table) {
  std::vector<std::string> keys;
  for (const Column& column : table.columns()) {
    keys.push_back((keys.empty() ? "" : ", ") + cell_json(column.name()) + ": ");
  }
  out << '[';
  for (size_t row = 0; row < table.rows(); ++row) {
    std::string line = row == 0 ? "\n  {" : ",\n  {";
    for (size_t index = 0; index < keys.size(); ++index) {
      const Column& column = table.columns()[index];
      line += keys[index];
      line +=
          column.kind() == Kind::text && is_missing(column[row]) ? "\"\"" : cell_json(column[row]);
    }
    out << line << '}';
  }
  out << (table.rows() == 0 ? "]\n" : "\n]\n");
}

}  // namespace packrun::results
