#pragma once

#include <doctest/doctest.h>

#include <limits>
#include <sstream>

#include "runner/results/job_columns.h"
#include "runner/results/print/output.h"

namespace packrun::results::test {

using Texts = std::vector<std::string>;
using Columns = std::vector<std::pair<std::string, std::vector<Cell>>>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Table table_of(const Columns& columns, Table table = {}) {
  table.add_rows(columns.front().second.size());
  for (const auto& [name, cells] : columns) {
    for (size_t row = 0; row < cells.size(); ++row) {
      table.column(name).set(row, cells[row]);
    }
  }
  return table;
}

inline Table jobs_of(const Columns& columns) {
  return table_of(columns, empty_job_table());
}

/// Those columns, or all, as CSV.
inline std::string csv(const Table& table, const Texts& names = {}) {
  std::ostringstream out;
  print_csv(out, names.empty() ? table : table.select(table.row_indices(), names));
  return out.str();
}

}  // namespace packrun::results::test
