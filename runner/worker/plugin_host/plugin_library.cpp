#include "runner/worker/plugin_host/plugin_library.h"

#include <dlfcn.h>
#include <elf.h>
#include <packrun/boundary.h>

#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "formats/mapped_file.h"
#include "runner/job/python_call.h"
#include "runner/support/files.h"
#include "runner/worker/plugin_host/reply.h"

namespace packrun::worker {
namespace {

/// Throws formats::FormatError if the file ends too soon.
std::optional<PackrunStamp> find_stamp(std::string_view elf) {
  const auto at = [&](uint64_t offset) { return formats::ByteReader(elf, offset); };
  const auto header = at(0).read<Elf64_Ehdr>();
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shnum == 0) {
    return std::nullopt;
  }
  const auto section = [&](size_t index) {
    return at(header.e_shoff + index * sizeof(Elf64_Shdr)).read<Elf64_Shdr>();
  };
  const uint64_t names = section(header.e_shstrndx).sh_offset;
  // With its terminator, so that a longer name does not match.
  constexpr std::string_view kName(PACKRUN_STAMP_SECTION, sizeof PACKRUN_STAMP_SECTION);
  for (size_t index = 0; index < header.e_shnum; ++index) {
    if (elf.substr(at(names + section(index).sh_name).position()).starts_with(kName)) {
      return at(section(index).sh_offset).read<PackrunStamp>();
    }
  }
  return std::nullopt;
}

std::string libtorch_of(const PackrunStamp& stamp) {
  return c10::str(stamp.torch_major, ".", stamp.torch_minor, ".", stamp.torch_patch,
                  stamp.cxx11_abi != 0 ? "" : " with the old C++ ABI");
}

/// Reads a plugin's stamp without running any of it. Throws unless this program can load it.
PackrunStamp check_stamp(const std::string& plugin) {
  constexpr PackrunStamp kHost = sdk::detail::stamp(0);
  const formats::Bytes file = formats::map_file(plugin);
  if (!file.text().starts_with(ELFMAG)) {
    throw std::runtime_error(plugin + " is not a plugin: it is not a shared library");
  }
  std::optional<PackrunStamp> stamp;
  try {
    stamp = find_stamp(file.text());
  } catch (const formats::FormatError&) {
    throw std::runtime_error(plugin + " is cut short or damaged: rebuild it");
  }
  if (!stamp) {
    throw std::runtime_error(
        plugin + " is not a plugin: it was built without PACKRUN_MODEL or PACKRUN_DATASET");
  }
  if (stamp->abi_major != kHost.abi_major || stamp->abi_minor > kHost.abi_minor) {
    throw std::runtime_error(c10::str(plugin, " was built for plugin ABI ", stamp->abi_major, ".",
                                      stamp->abi_minor, ", and this packrun has ", kHost.abi_major,
                                      ".", kHost.abi_minor,
                                      ": rebuild it against this packrun, or use a newer packrun"));
  }
  if (libtorch_of(*stamp) != libtorch_of(kHost)) {
    throw std::runtime_error(c10::str(plugin, " was built on LibTorch ", libtorch_of(*stamp),
                                      ", and this packrun runs on ", libtorch_of(kHost),
                                      ": rebuild it"));
  }
  return *stamp;
}

Value from_c(const PackrunValue& value) {
  switch (value.type) {
    case PACKRUN_TYPE_BOOLEAN:
      return {value.integer != 0};
    case PACKRUN_TYPE_INTEGER:
      return {value.integer};
    case PACKRUN_TYPE_REAL:
      return {value.real};
    case PACKRUN_TYPE_TEXT:
      return {std::string(value.text)};
    case PACKRUN_TYPE_LIST: {
      Value::List items;
      for (size_t i = 0; i < value.item_count; ++i) {
        items.push_back(from_c(value.items[i]));
      }
      return {std::move(items)};
    }
    default:
      return {};
  }
}

Parameter from_c(const PackrunParameter& declared) {
  Parameter parameter;
  parameter.name = declared.name;
  parameter.help = declared.help;
  parameter.type = static_cast<ValueType>(declared.type - PACKRUN_TYPE_BOOLEAN);  // the same order
  parameter.is_list = declared.is_list != 0;
  parameter.required = declared.required != 0;
  parameter.default_value = from_c(declared.default_value);
  for (size_t i = 0; i < declared.choices.item_count; ++i) {
    parameter.choices.emplace_back(declared.choices.items[i].text);
  }
  parameter.minimum = declared.minimum;
  parameter.maximum = declared.maximum;
  parameter.text_if_set = declared.text_if_set;
  return parameter;
}

PluginLibrary open_library(const std::string& path) {
  const PackrunStamp stamp = check_stamp(path);
  void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? ::dlsym(handle, PACKRUN_ENTRY_POINT) : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(c10::str(path, " cannot be loaded (", ::dlerror(), "): rebuild it"));
  }
  PluginLibrary library{reinterpret_cast<const PackrunPlugin* (*)()>(entry)()};
  PluginDescription& description = library.description;
  description.kind = stamp.kind == PACKRUN_KIND_MODEL ? PluginKind::model : PluginKind::dataset;
  description.help = library.table->help;
  Reply reply(name_of(description.kind));
  reply.on_parameter = [&](const PackrunParameter& declared) {
    description.parameters.push_back(from_c(declared));
  };
  reply.check(library.table->describe(reply.get()));
  return library;
}

}  // namespace

const PluginLibrary& load_plugin(const std::string& path) {
  static const PluginLibrary python;  // which declares no parameter
  if (path == kPythonPlugin) {
    return python;
  }
  static std::mutex mutex;
  static std::map<std::string, PluginLibrary> loaded;
  const std::scoped_lock lock(mutex);
  const auto found = loaded.find(path);
  return found != loaded.end() ? found->second : loaded[path] = open_library(path);
}

bool is_built_in(const std::string& path) {
  std::error_code no_folder;
  return std::filesystem::equivalent(std::filesystem::path(path).parent_path(),
                                     installation_prefix() / "lib" / "packrun", no_folder);
}

PluginSettings::PluginSettings(const PluginLibrary& plugin, const Settings& settings,
                               const std::string& prefix) {
  for (const Parameter& parameter : plugin.description.parameters) {
    if (const Value* value = settings.find(prefix + parameter.name)) {
      items_.push_back({parameter.name.c_str(), to_c(*value)});
    } else if (parameter.name.ends_with(".*")) {
      const std::string group = parameter.name.substr(0, parameter.name.size() - 1);
      std::vector<std::string> names;
      for (const auto& [name, each] : settings.flatten(prefix + group)) {
        names.push_back(name);
        const auto& added = added_.emplace_back(group + name, each);
        items_.push_back({added.first.c_str(), to_c(added.second)});
      }
      add(parameter.name, names);
    }
  }
}

void PluginSettings::add(std::string name, const std::vector<std::string>& texts) {
  Value::List list;
  for (const std::string& text : texts) {
    list.push_back({text});
  }
  const auto& added = added_.emplace_back(std::move(name), Value{std::move(list)});
  items_.push_back({added.first.c_str(), to_c(added.second)});
}

PackrunValue PluginSettings::to_c(const Value& value) {
  if (value.is<bool>()) {
    return {.type = PACKRUN_TYPE_BOOLEAN, .integer = value.as<bool>() ? 1 : 0};
  }
  if (value.is<int64_t>()) {
    return {.type = PACKRUN_TYPE_INTEGER, .integer = value.as<int64_t>()};
  }
  if (value.is<double>()) {
    return {.type = PACKRUN_TYPE_REAL, .real = value.as<double>()};
  }
  if (value.is<std::string>()) {
    return {.type = PACKRUN_TYPE_TEXT, .text = value.as<std::string>().c_str()};
  }
  if (value.is<Path>()) {
    return {.type = PACKRUN_TYPE_PATH, .text = value.as<Path>().resolved.c_str()};
  }
  std::vector<PackrunValue>& items = lists_.emplace_back();
  for (const Value& item : value.as<Value::List>()) {
    items.push_back(to_c(item));
  }
  return {.type = PACKRUN_TYPE_LIST, .items = items.data(), .item_count = items.size()};
}

}  // namespace packrun::worker
