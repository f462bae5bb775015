#include "formats/arrays/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>

#include "formats/text/unicode.h"

namespace packrun::formats {
namespace {

bool is_digits(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
}

std::pair<size_t, std::string_view> numeric_order(std::string_view digits) {
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return {digits.size(), digits};
}

}  // namespace

void decode_labels(std::vector<std::string>& labels, const std::string& encoding) {
  std::unordered_map<std::string, std::string> texts;
  for (std::string& label : labels) {
    const auto [entry, is_new] = texts.try_emplace(label);
    if (is_new) {
      const DecodedText decoded = to_utf8(label, encoding);
      if (!decoded.fault.empty()) {
        throw FormatError(fmt::format("the label {} in row {} (counting from 0) {}: {}",
                                      quoted_text(label), &label - labels.data(), decoded.fault,
                                      kRemedyForEncoding));
      }
      entry->second = decoded.utf8.text();
    }
    label = entry->second;
  }
}

NumberedLabels number_labels(const std::vector<std::vector<std::string>>& splits) {
  NumberedLabels result;
  std::vector<std::string>& names = result.names;
  std::unordered_map<std::string_view, int64_t> numbers;
  for (const auto& labels : splits) {
    for (const std::string& label : labels) {
      if (numbers.try_emplace(label).second) {
        names.push_back(label);
      }
    }
  }
  std::sort(names.begin(), names.end());
  if (std::all_of(names.begin(), names.end(), is_digits)) {
    std::stable_sort(names.begin(), names.end(), [](std::string_view a, std::string_view b) {
      return numeric_order(a) < numeric_order(b);
    });
  }
  for (size_t i = 0; i < names.size(); ++i) {
    numbers.at(names[i]) = static_cast<int64_t>(i);
  }
  for (const auto& labels : splits) {
    std::vector<int64_t>& split = result.splits.emplace_back();
    split.reserve(labels.size());
    for (const std::string& label : labels) {
      split.push_back(numbers.at(label));
    }
  }
  return result;
}

void rename_classes(NumberedLabels& labels, const std::vector<std::string>& names) {
  NumberedLabels renamed = number_labels({names});
  for (std::vector<int64_t>& split : labels.splits) {
    for (int64_t& number : split) {
      number = renamed.splits.front()[number];
    }
  }
  labels.names = std::move(renamed.names);
}

bool may_mark_missing_label(std::string_view label) {
  constexpr auto kMarks = std::to_array<std::string_view>(
      {"",    "?",    "NA",   "N/A",  "n/a",  "#N/A", "#N/A N/A", "#NA",     "<NA>",  "NaN",
       "nan", "-NaN", "-nan", "NULL", "null", "\\N",  "#DIV/0!",  "#VALUE!", "#REF!", "#NUM!"});
  return std::ranges::find(kMarks, label) != kMarks.end();
}

}  // namespace packrun::formats
