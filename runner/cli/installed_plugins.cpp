#include "runner/cli/installed_plugins.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runner/support/errors.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {

namespace fs = std::filesystem;

std::vector<Plugin> find_plugins(const std::vector<std::string>& named_folders) {
  std::vector<fs::path> folders;
  for (const std::string& folder : named_folders) {
    if (!fs::is_directory(folder)) {
      throw SetupError(fmt::format("'{}' is not a folder", folder));
    }
    folders.push_back(fs::absolute(folder));
  }
  std::ranges::copy(plugin_folders(), std::back_inserter(folders));

  ValidationClient client;
  std::vector<Plugin> plugins;
  std::set<std::string> names;
  for (const fs::path& folder : folders) {
    std::error_code missing;
    for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder, missing), {})) {
      if (file.extension() == ".so" && names.insert(file.stem()).second) {
        plugins.push_back({file.stem(), file, client.describe_plugin(file)});
      }
    }
  }
  std::ranges::sort(plugins, {}, [](const Plugin& plugin) {
    return std::pair(plugin.description.kind, plugin.name);
  });
  return plugins;
}

}  // namespace packrun::cli
