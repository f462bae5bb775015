#include "runner/worker/plugin_host/plugin_library.h"

#include <dlfcn.h>
#include <packrun/boundary.h>

#include <map>
#include <mutex>

#include "runner/support/files.h"
#include "runner/worker/plugin_host/reply.h"
#include "runner/worker/plugin_host/stamp.h"

namespace packrun::worker {
namespace {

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
  const PackrunStamp stamp = check_stamp(path, sdk::detail::stamp(0));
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
    }
  }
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
