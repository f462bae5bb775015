#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/installed_plugins.h"
#include "runner/manifest/json_schema.h"

namespace packrun::cli {
namespace {

ExitStatus execute(const std::vector<std::string>& folders) {
  std::map<std::string, PluginDescription> plugins;
  for (const Plugin& plugin : find_plugins(folders)) {
    if (plugin.description.error.empty()) {
      plugins[plugin.name] = plugin.description;
    } else {
      std::cerr << "warning: " << plugin.description.error << '\n';
    }
  }
  std::cout << manifest_json_schema(plugins) << '\n';
  return ExitStatus::finished;
}

}  // namespace

Command schema_command() {
  const auto folders = std::make_shared<std::vector<std::string>>();
  std::vector<Option> list{
      {"[FOLDER...]", folders.get(), "More folders of plugins whose parameters it should know"},
  };
  std::vector<Example> examples{
      {"> packrun.schema.json", "Write it for an editor's YAML language server"},
  };
  return {"schema", "Print the JSON Schema of manifests, for editors", std::move(list),
          std::move(examples), [folders] { return execute(*folders); }};
}

}  // namespace packrun::cli
