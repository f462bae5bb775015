#include <cstdlib>

#include "formats/csv/targets.h"
#include "tests/fuzz/fuzz.h"

namespace {

using namespace packrun::formats;

void read_samples(const Bytes& bytes) {
  csv::Options options{.target = "y", .missing = static_cast<csv::Missing>(bytes.size % 3)};
  if (bytes.text().starts_with(",a,")) {
    options.categorical = {"a"};
  } else if (bytes.text().starts_with("t,")) {
    options.time = options.group = "t";
  }
  const csv::Table table = csv::read_table(bytes, options);
  const csv::TargetValues targets = csv::read_targets({{"file", "y", table.targets}});
  const size_t rows =
      targets.splits.empty() ? targets.labels.splits.at(0).size() : targets.splits.at(0).size();
  if (table.inputs.size() + table.exact_inputs.size() != rows * table.input_names.size()) {
    std::abort();
  }
}

}  // namespace

PACKRUN_FUZZ(FormatError, read_samples)
