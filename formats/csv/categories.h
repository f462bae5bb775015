// Which cells of a categorical column are the same category.
#pragma once

#include <optional>
#include <span>

#include "formats/csv/table.h"

namespace packrun::formats::csv {

/// How sharing changed what the cells seemed to be.
struct SharedCategories {
  bool has_joined_spellings = false;  ///< as join_spellings() does
  bool has_split_codes = false;       ///< 250.0 and 250.00, which are one number, stay apart
};

/// Gives tables that have the same inputs one list of categories for each, and renumbers their
/// cells. Throws FormatError as join_spellings() does.
SharedCategories share_categories(std::span<Table> tables, std::optional<bool> ignore_case);

}  // namespace packrun::formats::csv
