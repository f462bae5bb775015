// This process's environment variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace packrun {

using Variables = std::map<std::string, std::string>;

/// Empty if it is not set.
std::string text_variable(const char* name);

/// The number that it starts with; 0 if there is none.
int64_t number_variable(const char* name);

Variables variables_starting(std::string_view prefix);

/// All but those whose names start with one of `prefixes`.
Variables variables_without(const std::vector<std::string>& prefixes);

/// $PACKRUN_CACHE, else packrun's folder among the user's caches. Empty if there is no home.
std::filesystem::path user_cache_folder();

}  // namespace packrun
