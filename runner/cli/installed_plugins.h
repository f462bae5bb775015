#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runner/job/plugin_description.h"

namespace packrun::cli {

struct Plugin {
  std::string name;
  std::filesystem::path path;
  PluginDescription description;
};

/// Those in the named folders and in packrun's own, by kind and name. As in a manifest, the first
/// of a name hides the others.
std::vector<Plugin> find_plugins(const std::vector<std::string>& named_folders);

}  // namespace packrun::cli
