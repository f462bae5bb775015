// A table's columns as a model's input: missing numbers filled in, and categories one-hot.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

/// What some rows of a table hold. A row has a cell for each column: a number, the position of a
/// category, or NaN.
class ColumnTally {
 public:
  /// `columns` must outlive it.
  explicit ColumnTally(const std::vector<Column>& columns);

  void add(std::span<const double> rows);

  /// The columns with their means, and only the categories that occur, sorted. Throws SettingError
  /// for a column that is empty, or has too many categories.
  std::vector<Column> measure(std::vector<SettingIssue>& warnings) const;

  /// The name of a column of numbers in which one is missing, or null.
  const std::string* find_gap() const;

  /// Warns of each column that has categories which `known` lacks. `split` is where the rows are.
  /// Throws SettingError for one that `known` has in another case.
  void warn_of_new_categories(const std::vector<Column>& known, Split split,
                              std::vector<SettingIssue>& warnings) const;

 private:
  struct Count {
    int64_t cells = 0;  ///< that are not missing
    double sum = 0;
    std::vector<bool> occurs;  ///< by category
  };

  std::vector<std::string> categories_in(size_t column) const;

  const std::vector<Column>* columns_;
  std::vector<Count> counts_;
  int64_t rows_ = 0;
};

/// Why a table with the columns `given` cannot supply those `wanted`; empty if it can.
std::string misfit_of_columns(const std::vector<Column>& given, const std::vector<Column>& wanted);

/// The names of the columns `given` that are not `wanted`, each in quotes.
std::vector<std::string> unused_columns(const std::vector<Column>& given,
                                        const std::vector<Column>& wanted);

/// Makes rows of features from a table's rows. Columns and categories are matched by name.
class ColumnEncoder {
 public:
  /// There must be no misfit.
  ColumnEncoder(const std::vector<Column>& given, const std::vector<Column>& wanted);

  int64_t width() const { return width_; }
  /// The features that stand for a category.
  const std::vector<int64_t>& indicators() const { return indicators_; }

  /// `features` holds zeros, `width()` for each row.
  void encode(std::span<const double> rows, std::span<double> features) const;

 private:
  struct Rule {
    size_t column = 0;
    bool is_categorical = false;
    int64_t feature = 0;  ///< of a number
    double filler = 0;
    std::vector<int64_t> features;  ///< by category; negative for one that is not wanted
  };

  size_t column_count_;
  std::vector<Rule> rules_;
  std::vector<int64_t> indicators_;
  int64_t width_ = 0;
};

}  // namespace packrun::worker
