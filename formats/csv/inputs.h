// What a table's inputs hold: which cells are one category, and which column only numbers the rows.
#pragma once

#include <optional>
#include <span>
#include <string>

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

/// The name of an input of numbers that tells the rows apart and says nothing about them, or null.
/// In a file that is sorted by its target, a model would learn the answers from it.
const std::string* find_id_column(const Table& table);

}  // namespace packrun::formats::csv
