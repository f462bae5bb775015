// Samples from a CSV file, as spreadsheets, pandas, R and NumPy save them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/csv/header.h"

namespace packrun::formats::csv {

/// What becomes of a row with a missing cell.
enum class Missing {
  error,
  drop,
  keep,  ///< as NaN, in an input; a target must still be there
};

/// The cells of a categorical input, each once, in the order that they were met. None for numbers.
using Categories = std::optional<std::vector<std::string>>;

struct Options {
  std::string target;               ///< the name of a column, or empty
  std::vector<std::string> inputs;  ///< if empty, every other column but an unnamed index
  std::optional<char> delimiter;    ///< one that is_delimiter() allows; else it is detected
  std::optional<char> decimal;      ///< '.' or ','; else it is detected
  Missing missing = Missing::error;
  std::vector<std::string> categorical;     ///< names of columns
  std::vector<bool> is_categorical;         ///< in its place: for each of `inputs`
  bool skips_target = false;                ///< its column is no input, and is not read
  std::string encoding;                     ///< for to_utf8()
  std::optional<bool> has_header;           ///< false names the columns 0, 1, 2
  std::vector<std::string> excluded;        ///< columns that an empty `inputs` leaves out
  std::vector<std::string> missing_values;  ///< cells that are missing in any column
  std::vector<std::string> labels;          ///< if they are known, all that the target may hold
  // These two columns are inputs only if `inputs` lists them.
  std::string group;
  std::string time;
  bool may_lack_keys = false;  ///< the file need not have those two
  bool ignores_case = false;   ///< of groups
};

/// One text of the target column. Whether the column holds numbers or labels depends on all of
/// its cells, in every split.
struct Target {
  std::string text;
  std::optional<double> number;
  size_t row = 0;  ///< the first that has it
  int64_t count = 0;
};

/// Once a column has this many different numbers, their texts are not kept.
inline constexpr size_t kMostNumbersKept = 100'000;

/// Only one of `positions` and `numbers` is filled, with an item for each sample.
struct Targets {
  std::vector<Target> distinct;
  std::vector<uint32_t> positions;  ///< in `distinct`
  std::vector<double> numbers;      ///< NaN for text, of which `distinct` has examples
};

inline constexpr std::string_view kRemedyForTarget =
    "no mean can stand in for a target, so fill it in, or set 'missing' to drop";

inline constexpr std::string_view kDoubtAboutDecimal =
    R"(could hold a decimal mark or a thousands separator: set 'decimal' to "." or ",")";

struct Table {
  std::vector<std::string> input_names;
  std::vector<Categories> categories;  ///< for each input
  size_t rows = 0;
  std::vector<float> inputs;  ///< row after row: finite numbers, positions of categories, or NaN
  /// In their place, if 32 bits would blur the differences within a column.
  std::vector<double> exact_inputs;
  Targets targets;
  std::vector<int64_t> groups;  ///< from number_of_group()
  std::vector<double> times;
  /// For each row of data that is no sample, how many samples come before it.
  std::vector<int64_t> skipped;
  std::vector<size_t> dropped_rows;  ///< for a missing cell, by their numbers
  std::string kept_word;             ///< a cell such as NA that was read as a category or a label
  bool shows_comma = false;          ///< some cell can only have a decimal comma
  std::string assumed_decimal;  ///< the place of a cell such as 1.234 that no other cell explains
};

/// Reads the bytes of a file, which must hold at least one sample. Throws FormatError, with the
/// row and column but not the file's name.
Table read_table(const Bytes& file, const Options& options);

/// The rows of a table that is not all in memory.
struct RowSource {
  using Visitor = std::function<void(const RowReader&)>;

  size_t most_rows = 0;
  std::function<void(const Visitor&)> visit_all;  ///< which may be called several times
};

Table read_table(const Header& header, const RowSource& rows, const Options& options);

}  // namespace packrun::formats::csv
