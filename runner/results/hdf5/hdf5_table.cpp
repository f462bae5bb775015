#include "runner/results/hdf5/hdf5_table.h"

#include <fmt/format.h>
#include <zlib.h>

#include <bit>
#include <cmath>
#include <deque>
#include <limits>

#include "formats/hdf5/texts.h"
#include "runner/support/text/spelling.h"

namespace packrun::results::hdf5 {
namespace {

// Integers and booleans with gaps are stored as reals, and mixed values as text. This attribute
// says what they were.
constexpr const char* kHolds = "holds";

constexpr int64_t kLargestExactInteger = int64_t{1} << std::numeric_limits<double>::digits;
constexpr hssize_t kMaxRows = 100'000'000;

// HDF5's own checksums would miss text, which lies apart from its dataset.
constexpr const char* kChecksum = "crc32";

/// Of a column's numbers in 64 bits each, or of its texts with a NUL after each.
class ColumnChecksum {
 public:
  void add(std::string_view text) {
    pending_.append(text).push_back('\0');
    if (pending_.size() >= kBatchBytes) {
      value();
    }
  }
  void add(const char* text) { add(std::string_view(text)); }
  void add(int8_t flag) { add(int64_t{flag}); }
  void add(int64_t number) { pending_.append(reinterpret_cast<char*>(&number), sizeof number); }
  void add(double number) { add(std::bit_cast<int64_t>(number)); }

  int64_t value() {
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(pending_.data()), pending_.size());
    pending_.clear();
    return static_cast<int64_t>(crc_);
  }

 private:
  static constexpr size_t kBatchBytes = 1 << 16;

  std::string pending_;
  uLong crc_ = 0;
};

Kind stored_kind(const Column& column, size_t rows) {
  bool has_gaps = false;
  bool fits_reals = true;
  for (size_t row = 0; row < rows; ++row) {
    has_gaps |= is_missing(column[row]);
    if (const auto* integer = std::get_if<int64_t>(&column[row])) {
      fits_reals &= *integer >= -kLargestExactInteger && *integer <= kLargestExactInteger;
    }
  }
  const Kind kind = column.kind();
  if (kind == Kind::text || kind == Kind::mixed) {
    return Kind::text;
  }
  if (!has_gaps && (kind == Kind::boolean || kind == Kind::integer)) {
    return kind;
  }
  return fits_reals ? Kind::real : Kind::text;
}

/// Writes `convert(cell)` for each row.
Handle write_cells(const Handle& group, const Column& column, size_t rows, hid_t type,
                   const auto& convert) {
  std::vector<decltype(convert(Cell{}))> values(rows);
  ColumnChecksum checksum;
  for (size_t row = 0; row < rows; ++row) {
    values[row] = convert(column[row]);
    checksum.add(values[row]);
  }
  Handle dataset =
      write_dataset(group, column.name(), {static_cast<const void*>(values.data()), type, {rows}});
  write_attribute(dataset, kChecksum, checksum.value());
  return dataset;
}

Handle write_as(Kind stored, const Handle& group, const Column& column, size_t rows) {
  if (stored == Kind::boolean) {
    return write_cells(group, column, rows, *boolean_type(),
                       [](const Cell& cell) { return static_cast<int8_t>(std::get<bool>(cell)); });
  }
  if (stored == Kind::integer) {
    return write_cells(group, column, rows, H5T_NATIVE_INT64,
                       [](const Cell& cell) { return std::get<int64_t>(cell); });
  }
  if (stored == Kind::real) {
    return write_cells(group, column, rows, H5T_NATIVE_DOUBLE, [](const Cell& cell) {
      return number_in(cell).value_or(std::numeric_limits<double>::quiet_NaN());
    });
  }
  std::deque<std::string> spelled;
  return write_cells(group, column, rows, *text_type(), [&](const Cell& cell) {
    const auto* text = std::get_if<std::string>(&cell);
    return (text != nullptr ? *text : spelled.emplace_back(cell_text(cell))).c_str();
  });
}

void write_column(const Handle& group, const Column& column, size_t rows) {
  const Kind stored = stored_kind(column, rows);
  Handle dataset = write_as(stored, group, column, rows);
  if (stored == Kind::text && column.kind() != Kind::text) {
    write_attribute(dataset, kHolds, "mixed");
  } else if (stored != column.kind() && column.kind() != Kind::unknown) {
    write_attribute(dataset, kHolds, column.kind() == Kind::boolean ? "booleans" : "integers");
  }
  dataset.close();
}

template <typename Stored>
void read_cells(const Handle& dataset, hid_t type, size_t rows, Column& column,
                ColumnChecksum& checksum, const auto& convert) {
  std::vector<Stored> values(rows);
  if (rows > 0) {
    check(
        H5Dread(*dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(values.data())));
  }
  for (size_t row = 0; row < rows; ++row) {
    checksum.add(values[row]);
    column.set(row, convert(values[row]));
  }
}

void read_text_cells(const Handle& dataset, size_t rows, Column& column, ColumnChecksum& checksum,
                     bool is_mixed) {
  packrun::hdf5::Texts texts(dataset, rows);
  std::string_view last;
  Cell cell;
  formats::at_place("it is damaged", [&] {
    for (size_t row = 0; row < rows; ++row) {
      const std::string_view text = texts.at(row);
      checksum.add(text);
      if (text != last) {
        last = text;
        cell = is_mixed ? parse_cell(repaired_text(text)) : Cell{repaired_text(text)};
      }
      column.set(row, cell);
    }
  });
}

Cell restore_real(double value, Kind kind) {
  const bool is_whole = std::abs(value) <= kLargestExactInteger && value == std::trunc(value);
  if (kind == Kind::real || !is_whole) {
    return std::isnan(value) ? Cell{} : value;
  }
  return kind == Kind::boolean ? Cell{value != 0} : Cell{static_cast<int64_t>(value)};
}

void read_column(const Handle& dataset, size_t rows, Column& column, Reading reading) {
  const Handle type(H5Dget_type(*dataset));
  const H5T_class_t type_class = H5Tget_class(*type);
  const std::string holds = text_attribute(dataset, kHolds).value_or("");
  // Numbers, and references to text, that lie in one piece are only copied.
  if (reading == Reading::crash_check && H5Dget_offset(*dataset) != HADDR_UNDEF) {
    return;
  }
  ColumnChecksum checksum;
  if (type_class == H5T_ENUM || type_class == H5T_INTEGER) {
    column.widen(type_class == H5T_ENUM ? Kind::boolean : Kind::integer);
    read_cells<int64_t>(dataset, H5T_NATIVE_INT64, rows, column, checksum, [&](int64_t value) {
      return type_class == H5T_ENUM ? Cell{value != 0} : Cell{value};
    });
  } else if (type_class == H5T_FLOAT) {
    const Kind whole = holds == "booleans" ? Kind::boolean : Kind::integer;
    const Kind kind = holds.empty() ? Kind::real : whole;
    column.widen(kind);
    read_cells<double>(dataset, H5T_NATIVE_DOUBLE, rows, column, checksum,
                       [&](double value) { return restore_real(value, kind); });
  } else if (H5Tis_variable_str(*type) > 0) {
    column.widen(holds.empty() ? Kind::text : Kind::mixed);
    read_text_cells(dataset, rows, column, checksum, /*is_mixed=*/!holds.empty());
  } else {
    throw FormatError(fmt::format(
        "the column '{}' holds neither numbers nor text of variable length", column.name()));
  }
  if (const auto stored = integer_attribute(dataset, kChecksum);
      stored && *stored != checksum.value()) {
    throw FormatError(fmt::format(
        "the column '{}' is damaged, or has been edited and still has its attribute '{}'",
        column.name(), kChecksum));
  }
}

size_t length_of(const Handle& dataset, const std::string& name) {
  if (H5Iget_type(*dataset) == H5I_DATASET) {
    const Handle space(H5Dget_space(*dataset));
    const hssize_t length = H5Sget_simple_extent_npoints(*space);
    if (H5Sget_simple_extent_ndims(*space) == 1 && length >= 0 && length <= kMaxRows) {
      return static_cast<size_t>(length);
    }
  }
  throw FormatError(
      fmt::format("the column '{}' is not a list of at most {} values", name, kMaxRows));
}

}  // namespace

void write_table(const Handle& parent, std::string_view name, const Table& table) {
  Handle group = create_group(parent, name);
  for (const Column& column : table.columns()) {
    write_column(group, column, table.rows());
  }
  group.close();
}

Table read_table(const Handle& parent, std::string_view name, Reading reading) {
  const Handle group = open_member(parent, name);
  Table table;
  for (const std::string& member : member_names(group)) {
    const Handle dataset = open_member(group, member);
    const size_t rows = length_of(dataset, member);
    if (table.columns().empty()) {
      table.add_rows(rows);
    } else if (rows != table.rows()) {
      throw FormatError(fmt::format("the column '{}' has {} rows, but '{}' has {}", member, rows,
                                    table.columns().front().name(), table.rows()));
    }
    read_column(dataset, rows, table.column(member), reading);
  }
  return table;
}

}  // namespace packrun::results::hdf5
