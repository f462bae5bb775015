// This process's environment variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace packrun {

/// Empty if it is not set.
std::string text_variable(const char* name);

/// The number that it starts with; 0 if there is none.
int64_t number_variable(const char* name);

std::map<std::string, std::string> variables_starting(std::string_view prefix);

/// $PACKRUN_CACHE, else packrun's folder among the user's caches. Empty if there is no home.
std::filesystem::path user_cache_folder();

}  // namespace packrun
