#include "runner/record/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun::record {
namespace {

void add_files(const std::string& key, const Value& value,
               std::map<std::string, std::string>& files) {
  if (value.is<Path>()) {
    files[key] = value.as<Path>().resolved;
  } else if (value.is<Value::List>()) {
    const auto& items = value.as<Value::List>();
    for (size_t index = 0; index < items.size(); ++index) {
      if (items[index].is<Path>() || items[index].is<Value::List>()) {
        add_files(fmt::format("{}[{}]", key, index), items[index], files);
      }
    }
  }
}

/// Built-in plugins are part of packrun, so upgrading them changes no job's inputs.
bool is_built_in(const std::string& key, const std::filesystem::path& file) {
  static const std::filesystem::path folder =
      std::filesystem::weakly_canonical(installation_prefix() / "lib" / "packrun");
  static std::map<std::filesystem::path, bool> known;
  if (key != "model.plugin" && key != "dataset.plugin") {
    return false;
  }
  const auto [entry, is_new] = known.try_emplace(file);
  if (std::error_code ignored; is_new) {
    // Users may put plugins of their own into that folder.
    entry->second =
        std::filesystem::equivalent(file.parent_path(), folder, ignored) &&
        std::string_view(" " PACKRUN_BUILT_IN_PLUGINS " ").find(' ' + file.stem().string() + ' ') !=
            std::string_view::npos;
  }
  return entry->second;
}

}  // namespace

std::map<std::string, std::string> input_files(const Settings& settings) {
  std::map<std::string, std::string> files;
  for (const auto& [key, value] : settings.own()) {
    add_files(key, value, files);
  }
  if (settings.base()) {
    for (const auto& [key, value] : *settings.base()) {
      if (!settings.own().contains(key)) {
        add_files(key, value, files);
      }
    }
  }
  // Python's plugin has no file, and its worker tells which of the arguments are read.
  std::erase_if(files, [&](const auto& file) {
    const std::string group = file.first.substr(0, file.first.find('.'));
    return is_python(settings, group) &&
           (file.second == kPythonPlugin || !is_kept_from_python(file.first));
  });
  return files;
}

void InputScanner::watch(const Settings& settings) {
  for (const auto& [key, path] : input_files(settings)) {
    files_.watch(path);
  }
}

void InputScanner::learn(const std::string& job_id, const std::vector<SettingIssue>& issues) {
  issues_.erase(job_id);
  for (const SettingIssue& issue : issues) {
    if (issue.kind == SettingIssue::Kind::file_read) {
      files_.watch(issue.message);
    }
    if (issue.kind != SettingIssue::Kind::remark) {
      issues_[job_id].push_back(issue);
    }
  }
}

bool InputScanner::is_trained_on_test(const std::string& job_id) const {
  const auto found = issues_.find(job_id);
  return found != issues_.end() &&
         std::ranges::count(found->second, SettingIssue::Kind::trained_on_test,
                            &SettingIssue::kind) > 0;
}

void InputScanner::learn_files(const std::string& job_id,
                               std::map<std::string, std::string> files) {
  for (const auto& [key, path] : files) {
    files_.watch(path);
  }
  if (!files.empty()) {
    commands_files_[job_id] = std::move(files);
  }
}

InputsDefined InputScanner::scan(const Job& job, const std::string& parents_inputs,
                                 const std::set<std::string>& left_out) {
  InputsDefined inputs{.paths = input_files(job.settings), .is_whole = true};
  std::erase_if(inputs.paths,
                [](const auto& each) { return is_built_in(each.first, each.second); });
  if (const auto found = issues_.find(job.id); found != issues_.end()) {
    std::map<std::string, int> counts;
    for (const SettingIssue& issue : found->second) {
      const auto is_it = [&](const auto& each) { return each.second == issue.message; };
      if (issue.kind == SettingIssue::Kind::correction) {
        inputs.rules[issue.message] = issue.key;
      } else if (issue.kind == SettingIssue::Kind::file_read &&
                 std::ranges::none_of(inputs.paths, is_it)) {
        inputs.paths[fmt::format("{}+{}", issue.key, ++counts[issue.key])] = issue.message;
      }
    }
  }
  if (const auto found = commands_files_.find(job.id); found != commands_files_.end()) {
    std::ranges::copy_if(found->second, std::inserter(inputs.paths, inputs.paths.end()),
                         [&](const auto& file) { return !left_out.contains(file.first); });
  }
  if (!parents_inputs.empty()) {
    inputs.rules[kParentRule] = parents_inputs;
  }
  // The row then describes other weights than the last.
  if (job.settings.get_or<std::string>("save.weights", "") == "best") {
    inputs.rules["save.weights"] = "best";
  }
  // A file of the other sort is kept, as that of a superseded row.
  if (saves_only_trained(job.settings)) {
    inputs.rules["save.only"] = "trainable";
  }
  std::string listing = "whole\n";
  for (const auto& [key, path] : inputs.paths) {
    listing += fmt::format("{}={}\n", key, inputs.files[key] = files_.hash(path));
  }
  for (const auto& [name, value] : inputs.rules) {
    listing += fmt::format("{}:{}\n", name, value);
  }
  inputs.inputs = stable_hash(listing);
  return inputs;
}

}  // namespace packrun::record
