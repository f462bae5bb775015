#include "runner/worker/plugin_host/conventions.h"

#include <filesystem>

namespace packrun::worker {

std::string files_of_split(const Settings& settings, Split split) {
  std::string place;
  bool names_file = false;
  const bool has_x = settings.has(key_of(split) + "." + kInputName);
  for (const auto& [key, value] : settings.flatten(key_of(split) + ".")) {
    if (key != kTargetName && value.is<Path>() && !(key.starts_with("fields.") && has_x)) {
      names_file = true;
      place += std::filesystem::canonical(value.as<Path>().resolved).string();
    } else if (key == kInputName && value.is<std::string>()) {
      place += ":" + value.as<std::string>();  // an array within the file
    }
  }
  return names_file ? place : "";
}

bool have_a_file_in_common(const Settings& settings, Split one, Split other) {
  const Value* left = settings.find(key_of(one) + ".path");
  const Value* right = settings.find(key_of(other) + ".path");
  return left != nullptr && right != nullptr && left->is<Path>() && right->is<Path>() &&
         std::filesystem::equivalent(left->as<Path>().resolved, right->as<Path>().resolved);
}

std::string reading_options(const Settings& settings) {
  std::string text;
  for (const auto& [key, value] : settings.flatten("dataset.")) {
    if (!value.is<Path>() && !key.starts_with("val.") && !key.starts_with("test.")) {
      text += key + canonical_json(value);
    }
  }
  return text;
}

bool is_pytorch_model(const Settings& settings) {
  const auto plugin = std::filesystem::path(settings.get<Path>("model.plugin").resolved).stem();
  return plugin == "exported" || plugin == "torchscript";
}

}  // namespace packrun::worker
