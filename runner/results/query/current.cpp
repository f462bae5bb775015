#include "runner/results/query/current.h"

#include <fmt/format.h>

#include "runner/support/text/units.h"

namespace packrun::results {
namespace {

std::vector<size_t> current_rows(const Table& jobs) {
  std::vector<size_t> rows = jobs.row_indices();
  const Column& current = jobs.at("current");
  std::erase_if(rows, [&](size_t row) { return current[row] == Cell{false}; });
  return rows;
}

}  // namespace

bool has_old_jobs(const Table& jobs) {
  return current_rows(jobs).size() < jobs.rows();
}

size_t keep_current(Table& jobs) {
  const std::vector<size_t> rows = current_rows(jobs);
  const size_t dropped = jobs.rows() - rows.size();
  if (dropped > 0) {
    jobs = jobs.select(rows);
  }
  return dropped;
}

std::string left_out_text(size_t old_jobs, size_t superseded) {
  return fmt::format("Left out: {}{}{}.",
                     old_jobs > 0 ? counted(old_jobs, "job") + " no longer in the manifest" : "",
                     old_jobs > 0 && superseded > 0 ? ", and " : "",
                     superseded > 0 ? counted(superseded, "superseded result") : "");
}

}  // namespace packrun::results
