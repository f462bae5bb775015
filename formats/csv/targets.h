// Whether a target column holds numbers or class labels.
#pragma once

#include <string>
#include <vector>

#include "formats/arrays/labels.h"
#include "formats/csv/table.h"

namespace packrun::formats::csv {

/// The target column of one split.
struct TargetColumn {
  std::string file;
  std::string name;
  Targets cells;
};

struct TargetValues {
  std::vector<std::vector<double>> splits;  ///< the numbers; empty for labels
  NumberedLabels labels;                    ///< empty for numbers
  bool has_split_codes = false;             ///< all cells are numbers, but 007 and 7 are two labels
};

/// What the manifest says that the target holds.
enum class TargetKind {
  unstated,
  values,
  classes,  ///< class numbers or labels
  labels,   ///< labels, even if all are numbers
};

/// The target holds labels if it is text in any split. Throws FormatError for numbers with some
/// text among them, and for codes such as 007 beside 7, unless `kind` says what they are.
TargetValues read_targets(std::vector<TargetColumn> splits, TargetKind kind = TargetKind::unstated);

}  // namespace packrun::formats::csv
