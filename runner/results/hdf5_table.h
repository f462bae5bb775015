// A table as an HDF5 group of one-dimensional datasets.
#pragma once

#include <string_view>

#include "runner/results/hdf5.h"
#include "runner/results/table.h"

namespace packrun::results::hdf5 {

void write_table(const Handle& parent, std::string_view name, const Table& table);

Table read_table(const Handle& parent, std::string_view name);

}  // namespace packrun::results::hdf5
