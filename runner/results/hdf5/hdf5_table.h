// A table as an HDF5 group of one-dimensional datasets.
#pragma once

#include <string_view>

#include "runner/results/hdf5/objects.h"
#include "runner/results/table.h"

namespace packrun::results::hdf5 {

void write_table(const Handle& parent, std::string_view name, const Table& table);

enum class Reading {
  whole,
  /// Only the calls that damage can make HDF5 crash in. The cells may be left missing.
  crash_check,
};

Table read_table(const Handle& parent, std::string_view name, Reading reading);

}  // namespace packrun::results::hdf5
