#include "formats/csv/targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "formats/arrays/labels.h"
#include "formats/bytes.h"
#include "formats/csv/number.h"

namespace packrun::formats::csv {
namespace {

/// What the cells of all splits hold. Each text names the first such cell, or is empty.
struct CellSummary {
  std::string first_text;
  std::string first_missing;
  std::string first_twin_code;  ///< 007 beside 7
  bool can_drop_missing = true;
  bool has_numbers = false;
  bool has_fractions = false;
  int64_t numbers_over_words = 0;  ///< how many more cells have numbers than have text
  std::set<std::string_view> words;
  std::map<double, size_t> zeros;  ///< the leading zeros of each of the first distinct numbers

  /// Whether the text is stray, as "unknown" is among ages, and "747" is not among aircraft.
  bool is_mostly_numbers() const {
    return has_fractions || numbers_over_words >= 0 || zeros.size() > words.size();
  }
};

/// False if the number came before with another count of leading zeros.
bool note_number(const Target& cell, double number, CellSummary& found) {
  found.has_numbers = true;
  if (cell.text.find_first_of("0123456789") == std::string::npos) {
    return true;  // TRUE and FALSE are as good as labels
  }
  found.numbers_over_words += cell.count;
  found.has_fractions = found.has_fractions || number != std::floor(number);
  if (found.zeros.size() >= kMostNumbersKept) {
    return true;
  }
  const size_t digits = std::min(cell.text.find_first_not_of("0123456789"), cell.text.size());
  const size_t zeros = std::min(cell.text.find_first_not_of('0'), std::max<size_t>(digits, 1) - 1);
  return found.zeros.emplace(number, zeros).first->second == zeros;
}

CellSummary summarize(const std::vector<TargetColumn>& splits) {
  CellSummary found;
  for (const TargetColumn& split : splits) {
    const auto note = [&](std::string& first, const Target& cell) {
      if (first.empty()) {
        first = fmt::format("{}: row {}, column {}: {}", split.file, cell.row,
                            quoted_text(split.name), quoted_text(cell.text));
      }
    };
    found.has_fractions =
        found.has_fractions || std::ranges::any_of(split.cells.numbers, [](double number) {
          return number > std::floor(number);
        });
    for (const Target& cell : split.cells.distinct) {
      if (cell.number) {
        if (!note_number(cell, *cell.number, found)) {
          note(found.first_twin_code, cell);
        }
      } else if (marks_missing_value(cell.text)) {
        found.can_drop_missing = found.can_drop_missing && is_missing_text(cell.text);
        note(found.first_missing, cell);
      } else {
        found.numbers_over_words -= cell.count;
        found.words.insert(cell.text);
        note(found.first_text, cell);
      }
    }
  }
  return found;
}

TargetValues as_numbers(std::vector<TargetColumn>& splits) {
  TargetValues values;
  for (TargetColumn& split : splits) {
    std::vector<double>& numbers = values.splits.emplace_back(std::move(split.cells.numbers));
    numbers.reserve(split.cells.positions.size());
    for (const uint32_t position : split.cells.positions) {
      numbers.push_back(split.cells.distinct[position].number.value_or(NAN));
    }
  }
  return values;
}

TargetValues as_labels(const std::vector<TargetColumn>& splits) {
  std::vector<std::vector<std::string>> texts;
  for (const TargetColumn& split : splits) {
    if (!split.cells.numbers.empty()) {
      throw FormatError(fmt::format(
          "{}: the column {} has {} different numbers or more, too many for labels: number its "
          "classes from 0",
          split.file, quoted_text(split.name), kMostNumbersKept));
    }
    std::ranges::transform(split.cells.distinct, std::back_inserter(texts.emplace_back()),
                           &Target::text);
  }
  NumberedLabels labels = number_labels(texts);
  for (size_t index = 0; index < splits.size(); ++index) {
    const std::vector<uint32_t>& positions = splits[index].cells.positions;
    const std::vector<int64_t> classes =
        std::exchange(labels.splits[index], std::vector<int64_t>(positions.size()));
    std::ranges::transform(positions, labels.splits[index].begin(),
                           [&](uint32_t position) { return classes[position]; });
  }
  return {.labels = std::move(labels)};
}

}  // namespace

TargetValues read_targets(std::vector<TargetColumn> splits, TargetKind kind) {
  if (kind == TargetKind::labels) {
    return as_labels(splits);
  }
  const CellSummary found = summarize(splits);
  if (!found.first_text.empty()) {
    if (kind == TargetKind::values || (kind == TargetKind::unstated && found.is_mostly_numbers())) {
      throw FormatError(found.first_text +
                        " is text in a column of numbers: correct it, or list it in "
                        "'missing_values'; if all are labels, state 'target: classes'");
    }
    return as_labels(splits);
  }
  if (!found.has_numbers && kind != TargetKind::values) {
    return as_labels(splits);
  }
  if (!found.first_missing.empty()) {
    throw FormatError(fmt::format(
        "{} is missing or not finite: {}; if it is a class, list all the classes in 'labels'",
        found.first_missing,
        found.can_drop_missing
            ? kRemedyForTarget
            : "fill it in, or list it in 'missing_values' and set 'missing' to drop"));
  }
  if (found.first_twin_code.empty() || found.has_fractions || kind == TargetKind::values) {
    return as_numbers(splits);
  }
  if (kind == TargetKind::unstated) {
    throw FormatError(found.first_twin_code +
                      " has other leading zeros than the same number before it: state 'target: "
                      "classes' if they are different codes, or 'target: values'");
  }
  TargetValues values = as_labels(splits);
  values.has_split_codes = true;
  return values;
}

}  // namespace packrun::formats::csv
