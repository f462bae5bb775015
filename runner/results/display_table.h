#pragma once

#include <set>
#include <string>
#include <vector>

#include "runner/results/table.h"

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

}  // namespace packrun::results
