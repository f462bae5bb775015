#include "runner/support/environment.h"

#include <unistd.h>

#include <cstdlib>

namespace packrun {

std::string text_variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

int64_t number_variable(const char* name) {
  return std::strtoll(text_variable(name).c_str(), nullptr, 10);
}

Variables variables_starting(std::string_view prefix) {
  Variables found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (text.starts_with(prefix) && equals != std::string_view::npos) {
      found.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return found;
}

Variables variables_without(const std::vector<std::string>& prefixes) {
  Variables kept = variables_starting("");
  for (const std::string& prefix : prefixes) {
    std::erase_if(kept, [&](const auto& variable) { return variable.first.starts_with(prefix); });
  }
  return kept;
}

std::filesystem::path user_cache_folder() {
  using std::filesystem::path;
  if (path chosen = text_variable("PACKRUN_CACHE"); !chosen.empty()) {
    return chosen;
  }
  if (const path caches = text_variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "packrun";
  }
  const path home = text_variable("HOME");
  return home.empty() ? home : home / ".cache" / "packrun";
}

}  // namespace packrun
