// Printing tables. In every format, users' text stays text.
#pragma once

#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "runner/results/table.h"
#include "runner/support/text/terminal.h"

namespace packrun::results {

/// A remark that goes below a table.
struct Note {
  std::string heading;  ///< one line
  std::string detail;   ///< any number of lines
};

/// A table as it is to be shown.
struct DisplayTable {
  Table table;
  /// Columns of measurements, which people are shown to a few digits. Settings are always exact.
  std::set<std::string> rounded;
  std::vector<Note> notes;
  /// Columns that a narrow terminal may leave out, the least wanted first.
  std::vector<std::string> expendable;
};

struct Screen {
  std::optional<size_t> width;
  Painter paint;
};

/// Aligned for a terminal, with the notes below. To fit the width it breaks headings in two,
/// shortens long text and leaves out expendable columns, which a note names.
void print_aligned(std::ostream& out, const DisplayTable& shown, const Screen& screen = {});

/// A measurement to a few digits.
std::string rounded_text(double value);

void print_notes(std::ostream& out, const std::vector<Note>& notes,
                 std::optional<size_t> width = {});

/// A pipe table, with the notes below.
void print_markdown(std::ostream& out, const DisplayTable& shown);

/// Text that a spreadsheet would run as a formula gets an apostrophe in front.
void print_csv(std::ostream& out, const Table& table);

/// A list of objects. Missing text is empty; a missing or infinite number is null.
void print_json(std::ostream& out, const Table& table);

}  // namespace packrun::results
