#pragma once

#include <string>
#include <vector>

#include "runner/results/table.h"

namespace packrun::results {

/// The rows that meet every condition, such as "state=done,stopped" or "optimizer.lr<1e-2".
/// docs/reference/results.md gives the grammar. Throws SetupError.
std::vector<size_t> matching_rows(const Table& table, const std::vector<std::string>& conditions);

/// The parts between commas, without the spaces around them. Commas in brackets or quotes, as in
/// "model.hidden=[64,64]", do not count.
std::vector<std::string> split_list(std::string_view text);

}  // namespace packrun::results
