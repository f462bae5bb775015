#pragma once

#include <array>
#include <compare>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include <string>
#include "runner/job/job_keys.h"
#include "runner/job/python_call.h"
#include "runner/job/settings.h"

namespace packrun::manifest {

struct Plugin {
  std::string name;
  PluginKind kind = PluginKind::model;
  std::vector<JobKey> keys;  ///< its parameters, under "model." or "dataset."
  bool is_usable = false;
  bool is_python = false;
  mutable std::map<std::string, JobKey, std::less<>> open_keys;  ///< those found so far

  /// The key, if a parameter such as "train.fields.*" stands for it. Otherwise null.
  const JobKey* find_open(std::string_view key) const;
};

/// By PluginKind.
inline constexpr std::array<std::string_view, 2> kPluginKeys{"model.plugin", "dataset.plugin"};

/// The settings of a job that decide which other keys it has.
struct Choices {
  /// By PluginKind. Nothing if the job names none; null where the name has an error.
  using Plugins = std::array<std::optional<const Plugin*>, 2>;

  /// The value of each of kSelectors; empty where it has an error.
  std::array<std::string_view, kSelectors.size()> selected;
  Plugins plugins;
  std::array<bool, kPythonGroups.size()> has_object{};  ///< whether each has the key `python`

  /// `group` is one of kPythonGroups.
  bool names_object(std::string_view group) const;
  bool is_command() const { return selected.front() == "command"; }
  std::string_view value_of(std::string_view selector) const;
  /// `value` is one of the selector's choices, and need not outlive the call.
  void select(std::string_view selector, std::string_view value);

  /// For a key under "model." or "dataset.", that element of `plugins`; otherwise null.
  const std::optional<const Plugin*>* plugin_over(std::string_view key) const;

  auto operator<=>(const Choices&) const = default;
};

/// The keys that apply to the jobs that make the same choices.
struct ApplicableKeys {
  explicit ApplicableKeys(const Choices& made);

  /// Null if the key does not apply.
  const JobKey* find(std::string_view key) const;

  /// Whether the key names a Python object, or is an argument of one. No list has those.
  bool is_for_python(std::string_view key) const;

  /// `keys`, and those of `job` that no list has.
  std::map<std::string_view, const JobKey*> keys_with_those_of(const Settings& job) const;

  /// The condition that keeps a row of the table from applying, or null if none does.
  const Condition* unmet_condition(const JobKey& key) const;

  Choices choices;
  std::map<std::string_view, const JobKey*> keys;
  std::shared_ptr<const Settings::Entries> defaults;

 private:
  mutable std::map<std::string, JobKey, std::less<>> open_keys_;  ///< found so far, in no list
};

}  // namespace packrun::manifest
