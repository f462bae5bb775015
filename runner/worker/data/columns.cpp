#include "runner/worker/data/columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "formats/bytes.h"
#include "formats/csv/number.h"
#include "formats/csv/rows.h"
#include "formats/listing.h"
#include "formats/text/spelling.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

using formats::quoted_text;

constexpr size_t kMostCategories = 1000;
// From so many on, a category for every other row is more likely a name than a kind.
constexpr size_t kDoubtfulCategories = 20;

/// Finds columns by name, or else by one that differs only in case or spacing.
class ColumnFinder {
 public:
  explicit ColumnFinder(const std::vector<Column>& columns) {
    for (const Column& column : columns) {
      exact_.emplace(column.name, &column);
      alike_.emplace(formats::csv::folded(column.name), &column);
    }
  }

  const Column* find(const std::string& name) const {
    if (const auto found = exact_.find(name); found != exact_.end()) {
      return found->second;
    }
    const std::string folded = formats::csv::folded(name);
    return alike_.count(folded) == 1 ? alike_.find(folded)->second : nullptr;
  }

 private:
  std::unordered_map<std::string, const Column*> exact_;
  std::unordered_multimap<std::string, const Column*> alike_;
};

/// Finds categories by name, or else by one that differs only in spacing.
class CategoryFinder {
 public:
  explicit CategoryFinder(const std::vector<std::string>& categories) {
    for (int64_t position = 0; position < std::ssize(categories); ++position) {
      positions_[categories[position]] = position;
      positions_.emplace(formats::canonical_spelling(categories[position]), position);
    }
  }

  /// Negative if there is none.
  int64_t find(const std::string& name) const {
    auto found = positions_.find(name);
    if (found == positions_.end()) {
      found = positions_.find(formats::canonical_spelling(name));
    }
    return found != positions_.end() ? found->second : -1;
  }

 private:
  std::unordered_map<std::string, int64_t> positions_;
};

/// A dataset that has both spellings has already told them apart.
void refuse_other_spelling(const std::vector<std::string>& unknown, const Column& given,
                           const Column& wanted, Split split) {
  const CategoryFinder in_data(given.categories);
  std::unordered_map<std::string, std::string_view> absent;
  std::vector<std::string> unmatched = unknown;
  for (const std::string& name : wanted.categories) {
    if (in_data.find(name) < 0) {
      absent.emplace(formats::caseless_spelling(name), name);
      unmatched.push_back(name);
    }
  }
  formats::at_place("column " + quoted_text(wanted.name),
                    [&] { formats::refuse_two_forms(unmatched); });
  for (const std::string& name : unknown) {
    if (const auto twin = absent.find(formats::caseless_spelling(name)); twin != absent.end()) {
      throw SettingError(
          key_of(split),
          fmt::format("the column {} has the category {}, and the weights know it as {}",
                      quoted_text(wanted.name), quoted_text(name), quoted_text(twin->second)),
          "spell it as in training, or give both jobs `ignore_case: true`");
    }
  }
}

/// By value if all are numbers, and else by their UTF-8 bytes.
void sort_categories(std::vector<std::string>& categories) {
  std::ranges::sort(categories);
  std::map<std::string, double> values;
  for (const std::string& category : categories) {
    const auto [with_point, with_comma] = formats::csv::read_number(category);
    if (!with_point && !with_comma) {
      return;
    }
    values[category] = with_point.value_or(with_comma.value_or(0));
  }
  std::ranges::stable_sort(categories, {},
                           [&](const std::string& name) { return values.at(name); });
}

/// False for NaN.
bool is_position(double cell, size_t count) {
  return cell >= 0 && cell < static_cast<double>(count);
}

void check_categories(const Column& column, int64_t rows, std::vector<SettingIssue>& warnings) {
  const char* remedy = "if it names the rows, list the inputs in `x` without it";
  const size_t count = column.categories.size();
  if (count > kMostCategories) {
    throw SettingError(kCategoricalKey,
                       fmt::format("the column {} has more than {} categories, which is the limit",
                                   quoted_text(column.name), kMostCategories),
                       fmt::format("{}; else merge the rare ones", remedy));
  }
  if (count >= kDoubtfulCategories && 2 * static_cast<int64_t>(count) > rows) {
    warnings.push_back({false, kCategoricalKey,
                        fmt::format("most rows have a category of their own in the column {}",
                                    quoted_text(column.name)),
                        remedy});
  }
}

}  // namespace

ColumnTally::ColumnTally(const std::vector<Column>& columns) : columns_(&columns) {
  for (const Column& column : columns) {
    counts_.emplace_back().occurs.resize(column.categories.size());
  }
}

void ColumnTally::add(std::span<const double> rows) {
  for (; !rows.empty(); rows = rows.subspan(counts_.size()), ++rows_) {
    for (size_t column = 0; column < counts_.size(); ++column) {
      const double cell = rows[column];
      Count& count = counts_[column];
      if (is_position(cell, count.occurs.size())) {
        count.occurs[static_cast<size_t>(cell)] = true;
        ++count.cells;
      } else if (!(*columns_)[column].is_categorical && !std::isnan(cell)) {
        count.sum += cell;
        ++count.cells;
      }
    }
  }
}

std::vector<Column> ColumnTally::measure(std::vector<SettingIssue>& warnings) const {
  std::vector<Column> measured;
  for (size_t index = 0; index < counts_.size(); ++index) {
    const Column& column = (*columns_)[index];
    const Count& count = counts_[index];
    if (count.cells == 0) {
      throw SettingError(kMissingKey,
                         fmt::format("the column {} has no value in any row that is trained on",
                                     quoted_text(column.name)),
                         "list the inputs in `x` without it");
    }
    measured.push_back({column.name, column.is_categorical, categories_in(index),
                        count.sum / static_cast<double>(count.cells)});
    check_categories(measured.back(), rows_, warnings);
  }
  return measured;
}

const std::string* ColumnTally::find_gap() const {
  for (size_t index = 0; index < counts_.size(); ++index) {
    if (!(*columns_)[index].is_categorical && counts_[index].cells < rows_) {
      return &(*columns_)[index].name;
    }
  }
  return nullptr;
}

void ColumnTally::warn_of_new_categories(const std::vector<Column>& known, Split split,
                                         std::vector<SettingIssue>& warnings) const {
  const ColumnFinder finder(*columns_);
  for (const Column& wanted : known) {
    const Column* given = finder.find(wanted.name);
    const CategoryFinder categories(wanted.categories);
    std::vector<std::string> unknown;
    for (const std::string& name : categories_in(given - columns_->data())) {
      if (const int64_t position = categories.find(name); position < 0) {
        unknown.push_back(name);
      } else if (wanted.categories[position] != name) {
        warnings.push_back(SettingIssue::correction(
            "dataset", "another spelling of a category was taken for new"));
      }
    }
    if (!unknown.empty()) {
      refuse_other_spelling(unknown, *given, wanted, split);
      std::ranges::transform(unknown, unknown.begin(),
                             [](const std::string& text) { return quoted_text(text); });
      warnings.push_back(
          {false, key_of(split),
           fmt::format("in `{}`, the column {} has categories that training has not seen, which "
                       "become all zeros: {}",
                       name_of(split), quoted_text(wanted.name), formats::listing(unknown))});
    }
  }
}

std::vector<std::string> ColumnTally::categories_in(size_t column) const {
  std::vector<std::string> names;
  for (size_t category = 0; category < counts_[column].occurs.size(); ++category) {
    if (counts_[column].occurs[category]) {
      names.push_back((*columns_)[column].categories[category]);
    }
  }
  sort_categories(names);
  return names;
}

std::string misfit_of_columns(const std::vector<Column>& given, const std::vector<Column>& wanted) {
  const ColumnFinder finder(given);
  for (const Column& column : wanted) {
    const Column* found = finder.find(column.name);
    if (found == nullptr) {
      return fmt::format("the weights need the column {}, which is not among the inputs",
                         quoted_text(column.name));
    }
    if (found->is_categorical != column.is_categorical) {
      return fmt::format("the weights take the column {} as {}, and `categorical` {} it",
                         quoted_text(column.name), column.is_categorical ? "categories" : "numbers",
                         column.is_categorical ? "does not list" : "lists");
    }
  }
  return "";
}

std::vector<std::string> unused_columns(const std::vector<Column>& given,
                                        const std::vector<Column>& wanted) {
  const ColumnFinder finder(given);
  std::set<const Column*> used;
  for (const Column& column : wanted) {
    used.insert(finder.find(column.name));
  }
  std::vector<std::string> names;
  for (const Column& column : given) {
    if (!used.contains(&column)) {
      names.push_back(quoted_text(column.name));
    }
  }
  return names;
}

ColumnEncoder::ColumnEncoder(const std::vector<Column>& given, const std::vector<Column>& wanted)
    : column_count_(given.size()) {
  const ColumnFinder finder(given);
  for (const Column& column : wanted) {
    const Column* source = finder.find(column.name);
    Rule& rule = rules_.emplace_back(Rule{static_cast<size_t>(source - given.data()),
                                          column.is_categorical, width_, column.mean});
    width_ += column.is_categorical ? 0 : 1;
    const CategoryFinder categories(column.categories);
    for (const std::string& category : source->categories) {
      const int64_t position = categories.find(category);
      rule.features.push_back(position < 0 ? -1 : width_ + position);
    }
    for (size_t count = column.categories.size(); count > 0; --count) {
      indicators_.push_back(width_++);
    }
  }
}

void ColumnEncoder::encode(std::span<const double> rows, std::span<double> features) const {
  for (; !rows.empty(); rows = rows.subspan(column_count_), features = features.subspan(width_)) {
    for (const Rule& rule : rules_) {
      const double cell = rows[rule.column];
      if (!rule.is_categorical) {
        features[rule.feature] = std::isnan(cell) ? rule.filler : cell;
      } else if (is_position(cell, rule.features.size())) {
        if (const int64_t feature = rule.features[static_cast<size_t>(cell)]; feature >= 0) {
          features[feature] = 1;
        }
      }
    }
  }
}

}  // namespace packrun::worker
