// Whether a cell such as 1,234 is about one or about a thousand, which only other cells can tell.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/csv/number.h"

namespace packrun::formats::csv {

/// The decimal marks that some cells could only be read with.
struct Evidence {
  bool point = false;
  bool comma = false;
};

/// That of one column. It is a point until settle() finds otherwise.
class DecimalMark {
 public:
  enum class Verdict { shown, assumed, doubtful };

  /// Picks one of the readings of the cell `text`, and notes what they show.
  std::optional<double> pick(const Readings& readings, std::string_view text, size_t row);

  /// Call it when all cells have been seen.
  Verdict settle(Evidence in_file, char delimiter);

  bool is_comma() const { return is_comma_; }
  Evidence evidence() const { return evidence_; }
  /// Of the first cell that can be read both ways, or 0.
  size_t ambiguous_row() const { return ambiguous_row_; }
  const std::string& ambiguous_text() const { return ambiguous_text_; }

 private:
  bool is_comma_ = false;
  Evidence evidence_;
  bool has_unmarked_ = false;  ///< some number has neither a point nor a comma
  size_t ambiguous_row_ = 0;
  std::string ambiguous_text_;
};

}  // namespace packrun::formats::csv
