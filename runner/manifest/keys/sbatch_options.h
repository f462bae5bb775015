#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace packrun {

/// By long name, without the dashes. The value of a flag is empty.
using SbatchOptions = std::map<std::string, std::string>;

/// The seconds of a --time in any of Slurm's forms; 0 for no limit. None if it is in no such form.
std::optional<int64_t> sbatch_seconds(std::string_view time);

/// For --output and --error: a pattern in which `folder` is plain text, and `name` may use %j.
/// Slurm expands nothing in a pattern with a backslash, so a folder with one leaves `name` as it
/// is.
std::string sbatch_file_pattern(std::string_view folder, std::string_view name);

/// The folder of such a pattern. None if it depends on the job.
std::optional<std::string> sbatch_folder_of(std::string_view pattern);

}  // namespace packrun
