// The small files by which a live run is known to other processes: lines of "KEY VALUE".
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace packrun::record {

/// A key holds no space.
using Facts = std::map<std::string, std::string>;

/// Adds the format's version. Values are made printable, and so one line each.
std::string fact_text(const Facts& facts);

/// Empty if the file is missing, unreadable or of another version.
Facts read_facts(const std::filesystem::path& path);

/// Replaces the file as a whole, but does not wait for the disk, and ignores failure.
void write_fleeting_file(const std::filesystem::path& path, std::string_view bytes);

/// NaN for text that is no number.
double number_in(const std::string& text);

}  // namespace packrun::record
