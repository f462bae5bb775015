#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "runner/cli/command.h"
#include "runner/cli/installed_plugins.h"
#include "runner/cli/json_output.h"

namespace packrun::cli {
namespace {

struct PluginsOptions {
  std::vector<std::string> folders;
  bool json = false;
};

std::string type_name(const Parameter& parameter) {
  const std::string item =
      std::array{"boolean", "integer", "real", "text", "path"}[static_cast<size_t>(parameter.type)];
  return parameter.is_list ? item + " list" : item;
}

void print_text(const Plugin& plugin) {
  std::cout << fmt::format("{} {}: {}\n", name_of(plugin.description.kind), plugin.name,
                           plugin.description.help);
  for (const Parameter& parameter : plugin.description.parameters) {
    std::string help = parameter.help;
    if (!parameter.choices.empty()) {
      help += fmt::format(": {}", fmt::join(parameter.choices, ", "));
    }
    if (!parameter.default_value.is_none()) {
      help += fmt::format(" (default {})", display_text(parameter.default_value));
    }
    std::cout << fmt::format("  {:<15} {:<13} {}{}\n", parameter.name, type_name(parameter), help,
                             parameter.required ? " (required)" : "");
  }
  std::cout << '\n';
}

Json to_json(const Plugin& plugin) {
  Json row{{"name", plugin.name}, {"path", plugin.path.string()}};
  if (!plugin.description.error.empty()) {
    row["error"] = plugin.description.error;
    return row;
  }
  row["kind"] = name_of(plugin.description.kind);
  row["help"] = plugin.description.help;
  row["parameters"] = Json::array();
  for (const Parameter& parameter : plugin.description.parameters) {
    // An infinite number, which JSON lacks, comes out as null.
    const Json value = Json::parse(canonical_json(parameter.default_value), nullptr, false);
    row["parameters"].push_back({{"name", parameter.name},
                                 {"type", type_name(parameter)},
                                 {"required", parameter.required},
                                 {"default", value.is_discarded() ? Json() : value},
                                 {"choices", parameter.choices},
                                 {"minimum", parameter.minimum},
                                 {"maximum", parameter.maximum},
                                 {"help", parameter.help}});
  }
  return row;
}

ExitStatus execute(const PluginsOptions& options) {
  Json rows = Json::array();
  for (const Plugin& plugin : find_plugins(options.folders)) {
    rows.push_back(to_json(plugin));
    if (!plugin.description.error.empty()) {
      std::cerr << "warning: " << plugin.description.error << '\n';
    } else if (!options.json) {
      print_text(plugin);
    }
  }
  if (options.json) {
    print_json(rows);
  }
  return ExitStatus::finished;
}

}  // namespace

Command plugins_command() {
  const auto options = std::make_shared<PluginsOptions>();
  std::vector<Option> list{
      {"[FOLDER...]", &options->folders, "More folders to look in"},
      {"--json", &options->json, "Print the list as JSON"},
  };
  std::vector<Example> examples{
      {"", "List those that are built in"},
  };
  return {"plugins", "List models and datasets with their parameters", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
