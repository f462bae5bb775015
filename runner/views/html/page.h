// The page that `packrun report` writes.
#pragma once

#include <filesystem>
#include <string>

#include "runner/results/hdf5/results_file.h"

namespace packrun::html {

/// Tells an earlier report from a user's own HTML file.
bool is_report_page(const std::filesystem::path& path);

/// One file that needs no other. Its markup, style and scripts are those of page/, which is
/// installed beside the programs. `left_out` is a sentence on the rows that it is not given.
std::string report_page(const results::Results& results, const std::string& left_out);

}  // namespace packrun::html
