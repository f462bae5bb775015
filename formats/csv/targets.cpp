#include "formats/csv/targets.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <set>

#include "formats/bytes.h"
#include "formats/csv/number.h"
#include "formats/csv/rows.h"
#include "formats/labels.h"

namespace packrun::formats::csv {
namespace {

// Labels such as 1, 2, "3+" mix numbers with text, but never as many numbers as this.
constexpr size_t kMostNumericLabels = 100;

/// What the cells of all splits hold. Each text names the first such cell, or is empty.
struct Survey {
  std::string first_text;
  std::string first_missing;
  std::set<double> numbers;  ///< the first few distinct ones
  bool fractions = false;
  bool can_drop_missing = true;
};

Survey survey(const std::vector<TargetColumn>& splits) {
  Survey found;
  for (const TargetColumn& split : splits) {
    const auto place = [&](const Target& cell) {
      return fmt::format("{}: row {}, column {}: {}", split.file, cell.row, quoted_text(split.name),
                         quoted_text(cell.text));
    };
    for (const Target& cell : split.cells) {
      if (cell.number) {
        found.fractions = found.fractions || *cell.number != std::floor(*cell.number);
        if (found.numbers.size() <= kMostNumericLabels) {
          found.numbers.insert(*cell.number);
        }
      } else if (std::string& first =
                     marks_missing_value(cell.text) ? found.first_missing : found.first_text;
                 first.empty()) {
        first = place(cell);
        found.can_drop_missing = is_missing_text(cell.text);
      }
    }
  }
  return found;
}

TargetValues as_numbers(const std::vector<TargetColumn>& splits) {
  TargetValues values;
  for (const TargetColumn& split : splits) {
    std::vector<double>& numbers = values.splits.emplace_back();
    for (const Target& cell : split.cells) {
      numbers.push_back(cell.number.value_or(NAN));
    }
  }
  return values;
}

TargetValues as_labels(const std::vector<TargetColumn>& splits) {
  std::vector<std::vector<std::string>> texts;
  for (const TargetColumn& split : splits) {
    std::vector<std::string>& labels = texts.emplace_back();
    for (const Target& cell : split.cells) {
      labels.push_back(cell.text);
    }
  }
  TargetValues values{.labels = number_labels(texts)};
  std::map<std::string, std::string_view> by_folded_name;
  for (const std::string& name : values.labels.names) {
    if (const auto [alike, is_new] = by_folded_name.emplace(folded(name), name); !is_new) {
      values.warnings.push_back(fmt::format("the labels {} and {} are different classes",
                                            quoted_text(alike->second), quoted_text(name)));
      break;
    }
  }
  return values;
}

}  // namespace

TargetValues read_targets(const std::vector<TargetColumn>& splits) {
  const Survey found = survey(splits);
  if (!found.numbers.empty() && found.first_text.empty()) {
    if (!found.first_missing.empty()) {
      throw FormatError(
          fmt::format("{} is missing or not finite: {}", found.first_missing,
                      found.can_drop_missing ? kRemedyForTarget : "fill it in, or remove the row"));
    }
    return as_numbers(splits);
  }
  if (found.fractions || found.numbers.size() > kMostNumericLabels) {
    throw FormatError(found.first_text + " is text in a column of numbers: correct it");
  }
  TargetValues values = as_labels(splits);
  if (!found.numbers.empty()) {
    values.warnings.push_back(found.first_text +
                              " is text, so the numbers in this column are read as labels too");
  }
  if (!found.first_missing.empty()) {
    values.warnings.push_back(found.first_missing + " is read as a label, not as a missing value");
  }
  return values;
}

}  // namespace packrun::formats::csv
