#pragma once

#include <packrun/abi.h>

#include <list>
#include <string>
#include <vector>

#include "runner/job/plugin_description.h"
#include "runner/job/settings.h"

namespace packrun::worker {

struct PluginLibrary {
  const PackrunPlugin* table = nullptr;
  PluginDescription description;
};

/// Loads a plugin on first use, from any thread. It is never unloaded, since tensors may outlive
/// it and still point to its code. Throws std::runtime_error with the remedy.
const PluginLibrary& load_plugin(const std::string& path);

/// Whether the file is one of packrun's own plugins.
bool is_built_in(const std::string& path);

/// The values of a plugin's parameters, as they cross the C boundary.
class PluginSettings {
 public:
  /// Takes the keys under `prefix`, such as "model.", from `settings`, which must outlive it.
  PluginSettings(const PluginLibrary& plugin, const Settings& settings, const std::string& prefix);
  PluginSettings(const PluginSettings&) = delete;
  PluginSettings& operator=(const PluginSettings&) = delete;

  /// A value that no parameter declares.
  void add(std::string name, const std::vector<std::string>& texts);

  PackrunSettings view() const { return {items_.data(), items_.size()}; }

 private:
  PackrunValue to_c(const Value& value);

  std::vector<PackrunSetting> items_;
  std::list<std::vector<PackrunValue>> lists_;
  std::list<std::pair<std::string, Value>> added_;
};

}  // namespace packrun::worker
