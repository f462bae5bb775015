#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace packrun::formats {

/// Makes each label UTF-8, as to_utf8() does. Throws FormatError.
void decode_labels(std::vector<std::string>& labels, const std::string& encoding);

/// Class labels that were saved as text, as numbers.
struct NumberedLabels {
  std::vector<std::string> names;            ///< of each class, by its number
  std::vector<std::vector<int64_t>> splits;  ///< the number of each label, in the order given
};

/// Numbers the distinct labels of all splits together from 0, in the order of their UTF-8 bytes,
/// as numpy.unique would. If every label is made of digits, they are in the order of their values.
NumberedLabels number_labels(const std::vector<std::vector<std::string>>& splits);

/// Gives each class the name at its place in `names`, and numbers the classes anew. Those that get
/// one name become one class.
void rename_classes(NumberedLabels& labels, const std::vector<std::string>& names);

/// Whether the text is how programs write a missing value, such as NA, NaN or null. "None" is not
/// among these, since it is more often an answer.
bool may_mark_missing_label(std::string_view label);

}  // namespace packrun::formats
