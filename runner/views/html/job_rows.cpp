#include "runner/views/html/job_rows.h"

#include <map>

namespace packrun::html {

std::vector<int64_t> job_rows(const results::Table& table, const results::Table& jobs) {
  std::vector<int64_t> rows(table.rows(), -1);
  const results::Column* owners = table.find("job");
  if (owners == nullptr) {
    return rows;
  }
  // Only merged runs can hold one id twice, and only their tables have this column.
  const results::Column* digests = table.find("inputs");
  const results::Column& ids = jobs.at("id");
  const results::Column& inputs = jobs.at("inputs");
  std::map<std::pair<std::string_view, std::string_view>, int64_t> by_key;
  for (size_t row = 0; row < jobs.rows(); ++row) {
    by_key[{results::text_in(ids[row]), digests != nullptr ? results::text_in(inputs[row]) : ""}] =
        static_cast<int64_t>(row);
  }
  for (size_t row = 0; row < table.rows(); ++row) {
    const auto found = by_key.find({results::text_in((*owners)[row]),
                                    digests != nullptr ? results::text_in((*digests)[row]) : ""});
    rows[row] = found != by_key.end() ? found->second : -1;
  }
  return rows;
}

}  // namespace packrun::html
