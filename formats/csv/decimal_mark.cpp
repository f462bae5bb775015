#include "formats/csv/decimal_mark.h"

namespace packrun::formats::csv {

std::optional<double> DecimalMark::pick(const Readings& readings, std::string_view text,
                                        size_t row) {
  const auto& [with_point, with_comma] = readings;
  if (with_point.has_value() != with_comma.has_value()) {
    (with_point ? evidence_.point : evidence_.comma) = true;
    return with_point ? with_point : with_comma;
  }
  has_unmarked_ = has_unmarked_ || (with_point && with_point == with_comma);
  if (with_point != with_comma && ambiguous_row_ == 0) {
    ambiguous_row_ = row;
    ambiguous_text_ = text;
  }
  return is_comma_ ? with_comma : with_point;
}

DecimalMark::Verdict DecimalMark::settle(Evidence in_file, char delimiter) {
  if (ambiguous_row_ == 0) {
    return Verdict::shown;
  }
  const Evidence evidence = evidence_.point || evidence_.comma ? evidence_ : in_file;
  if (evidence.point != evidence.comma) {
    is_comma_ = evidence.comma;
    return Verdict::shown;
  }
  // Where a point groups thousands, commas do not separate cells. Semicolons do, or else the
  // smaller numbers give it away by having no point.
  const bool may_group = delimiter == ';' || (delimiter != ',' && has_unmarked_);
  if (evidence.comma || may_group || ambiguous_text_.find(',') != std::string::npos) {
    return Verdict::doubtful;
  }
  return delimiter == ',' ? Verdict::shown : Verdict::assumed;
}

}  // namespace packrun::formats::csv
