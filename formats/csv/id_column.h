#pragma once

#include <string>

#include "formats/csv/table.h"

namespace packrun::formats::csv {

/// The name of an input of numbers that tells the rows apart and says nothing about them, or null.
/// In a file that is sorted by its target, a model would learn the answers from it.
const std::string* find_id_column(const Table& table);

}  // namespace packrun::formats::csv
