// `packrun new-plugin`: copies the templates that are installed beside the programs.
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string_view>

#include "runner/cli/command.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/spelling.h"

namespace packrun::cli {
namespace {

struct NewPluginOptions {
  std::string kind;  ///< "model" or "dataset"
  std::string name;
};

namespace fs = std::filesystem;

constexpr size_t kLongestName = 64;

// The name becomes a CMake target, and CMake's generators keep these for themselves.
constexpr std::array<std::string_view, 10> kReservedNames{
    "all",  "clean",   "default_target", "depend",        "edit_cache",
    "help", "install", "preinstall",     "rebuild_cache", "Makefile"};

void check_name(const std::string& name) {
  if (name.size() > kLongestName ||
      ::fnmatch("[a-zA-Z]*([-_a-zA-Z0-9])", name.c_str(), FNM_EXTMATCH) != 0) {
    throw SetupError(fmt::format(
        "'{}' cannot name a plugin: use at most {} letters, digits, '_' and '-', starting with a "
        "letter. The folder is made in the current directory.",
        name, kLongestName));
  }
  if (std::ranges::find(kReservedNames, name) != kReservedNames.end()) {
    throw SetupError(fmt::format("'{}' cannot name a plugin: CMake reserves it", name));
  }
  if (fs::exists(installation_prefix() / "lib/packrun" / (name + ".so"))) {
    throw SetupError(fmt::format("'{}' is the name of a built-in plugin: choose another", name));
  }
}

/// The content of each new file, by its name.
std::map<std::string, std::string> fill_templates(const NewPluginOptions& options) {
  const auto fill = [&](const fs::path& file) {
    return replaced(read_file(installation_prefix() / "share/packrun/templates" / file), "@NAME@",
                    options.name);
  };
  return {{"CMakeLists.txt", fill("CMakeLists.txt.in")},
          {options.name + ".cpp", fill(options.kind + "/plugin.cpp")},
          {"job.yaml", fill(options.kind + "/job.yaml.in")}};
}

ExitStatus execute(const NewPluginOptions& options) {
  check_name(options.name);
  const auto files = fill_templates(options);
  const fs::path folder = options.name;
  if (fs::exists(fs::symlink_status(folder)) || !fs::create_directory(folder)) {
    throw SetupError(fmt::format("'{}' already exists, and was left as it is", options.name));
  }
  try {
    for (const auto& [name, content] : files) {
      replace_file(folder / name, content);
    }
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
    throw;
  }
  fmt::print(stderr,
             "Wrote the {1} plugin {0}/{0}.cpp. To build it and run its example:\n\n"
             "  cmake -S {0} -B {0}/build -DCMAKE_PREFIX_PATH={2}\n"
             "  cmake --build {0}/build\n"
             "  packrun run {0}/job.yaml\n",
             options.name, options.kind, quote_for_shell(installation_prefix().string()));
  return ExitStatus::finished;
}

}  // namespace

Command new_plugin_command() {
  const auto options = std::make_shared<NewPluginOptions>();
  std::vector<Option> list{
      {"model|dataset", &options->kind, "What the plugin provides"},
      {"NAME", &options->name, "Its name, and that of the folder to make"},
  };
  std::vector<Example> examples{
      {"model my_net", "Make the folder my_net, ready to build"},
  };
  return {"new-plugin", "Start a model or dataset of your own in C++", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
