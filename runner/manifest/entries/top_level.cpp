// Reading the keys at the top of a manifest.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "runner/manifest/entries/outline.h"
#include "runner/manifest/keys/slurm_block.h"
#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"
#include "schedulers/packing/policy.h"

namespace packrun::manifest {
namespace {

void check_version(const Node& node) {
  if (parse_integer(node.text) != kManifestVersion) {
    throw wrong_value(node, "version", std::to_string(kManifestVersion),
                      "a later version of the format needs a later packrun");
  }
}

std::string read_policy(const Node& node) {
  if (!parse_policy(node.text)) {
    throw wrong_value(
        node, "policy",
        fmt::format("pack, exclusive or fixed:N with N from 1 to {}", Policy::kMostLanes),
        suggest(node.text, {"pack", "exclusive", "fixed:2"}));
  }
  return node.text;
}

std::optional<int64_t> read_max_failures(const Node& node) {
  const std::optional<int64_t> count = parse_integer(node.text);
  if (node.kind != Kind::null && count.value_or(0) < 1) {
    throw wrong_value(node, "max_failures", "a whole number (at least 1)",
                      "1 stops at the first failure; without the key there is no limit");
  }
  return count;
}

bool read_mps(const Node& node) {
  const std::optional<bool> flag = parse_boolean(node.text);
  if (!flag) {
    throw wrong_value(node, "mps", "true or false");
  }
  return *flag;
}

class OutlineReader {
 public:
  OutlineReader(const PathResolver& paths, DiagnosticSink& sink, Outline& outline)
      : paths_(paths), sink_(sink), outline_(outline) {}

  void read(const Node& document, const std::vector<std::string>& overrides) {
    if (const Member* version = document.find("version")) {
      check_version(*version->value);
    }
    sort_members(document);
    read_key("name", [&](const NodePtr& node) { outline_.name = read_text(*node, "name"); });
    read_key("policy", [&](const NodePtr& node) { outline_.policy = read_policy(*node); });
    read_key("mps", [&](const NodePtr& node) { outline_.mps = read_mps(*node); });
    read_key("max_failures",
             [&](const NodePtr& node) { outline_.max_failures = read_max_failures(*node); });
    read_key("output", [&](const NodePtr& node) { read_output(*node); });
    read_key("plugin_path", [&](const NodePtr& node) { read_plugin_path(node); });
    read_key("slurm",
             [&](const NodePtr& node) { outline_.slurm = read_slurm_block(*node, paths_, sink_); });
    read_key("setup", [&](const NodePtr& node) { read_setup(node); });
    read_key("datasets", [&](const NodePtr& node) { read_datasets(*node); });
    read_key("defaults", [&](const NodePtr& node) { read_defaults(node); });
    for (const std::string& text : overrides) {
      sink_.attempt([&] { read_override(text); });
    }
    if (!values_.contains("jobs")) {
      throw ManifestError{document.place, "the manifest has no 'jobs'",
                          "add a list such as jobs: [{model: mlp, dataset: NAME}]"};
    }
    outline_.entries = read_entries(*values_.at("jobs"), dataset_names_, paths_, sink_);
  }

 private:
  template <typename Action>
  void read_key(const std::string& key, const Action& action) {
    if (const auto found = values_.find(key); found != values_.end()) {
      sink_.attempt([&] { action(found->second); });
    }
  }

  void assign(Layer layer, const KeyPath& path, const NodePtr& value, Assignments& into) const {
    std::ranges::move(Flattener(layer, dataset_names_).flatten(path, value),
                      std::back_inserter(into));
  }

  // Stands in for keys that could not be read, so that no job is said to lack them.
  void add_invalid_default(std::string_view key, Place place) {
    assign(Layer::defaults, KeyPath().child(key, place), make_node(Kind::invalid, place),
           outline_.defaults);
  }

  // A misspelt key is read as the one that was meant, so that it is the only error.
  void sort_members(const Node& document) {
    const Names known = names_of(kTopHeadings);
    for (const Member& member : document.members) {
      if (std::ranges::count(known, member.key) > 0) {
        values_[member.key] = member.value;
      } else if (!is_free_key(member.key)) {
        const auto meant = nearest_word(member.key, known);
        const bool defines_job = member.value->members.empty() || member.value->find("plugin");
        std::string advice = "the keys at the top are " + listed(known, "and");
        if (is_job_key(member.key) && (!meant || defines_job)) {
          advice = "it is a job's key: move it into a job";
          add_invalid_default(member.key, member.place);
        } else if (meant) {
          advice = did_you_mean(*meant);
          values_.try_emplace(*meant, member.value);
        }
        sink_.error({member.place, "unknown key " + in_quotes(member.key), advice});
      }
    }
  }

  void read_output(const Node& node) {
    outline_.output = paths_.resolve(read_text(node, "output"), node.place);
    if (paths_.purpose() == Purpose::submission && paths_.has_late_variable(node.text)) {
      throw wrong_value(node, "output", "a folder that is known before the job starts",
                        "choose one on a file system that all the nodes share");
    }
    std::error_code error;
    if (exists(outline_.output, error) && !is_directory(outline_.output, error)) {
      throw wrong_value(node, "output", "a folder", "a file has that name");
    }
  }

  void read_plugin_path(const NodePtr& node) {
    for (const NodePtr& item : items_of(node)) {
      outline_.names_are_complete &= sink_.attempt([&] {
        read_text(*item, "plugin_path");
        const std::filesystem::path folder = paths_.existing(*item, "plugin_path").resolved;
        if (std::error_code error; !is_directory(folder, error)) {
          throw wrong_value(*item, "plugin_path", "a folder", "name the folder that holds it");
        }
        outline_.plugin_path.push_back(folder);
      });
    }
  }

  void read_datasets(const Node& node) {
    const Member* plugin = node.find(node.find("python") != nullptr ? "python" : "plugin");
    if (node.kind != Kind::mapping || (plugin != nullptr && plugin->value->members.empty())) {
      outline_.names_are_complete = false;
      throw ManifestError{node.place, "'datasets' must be a mapping from names to datasets",
                          "write datasets: {NAME: {plugin: ...}}"};
    }
    for (const Member& member : node.members) {
      NodePtr value = member.value;
      if (value->find("plugin") == nullptr && !defines_python_dataset(*value)) {
        sink_.error({member.place, "the dataset " + in_quotes(member.key) + " has no 'plugin'",
                     "a dataset is a mapping such as {plugin: synthetic, train: 1000}"});
        value = make_node(Kind::invalid, member.place);
      }
      dataset_names_.insert(member.key);
      assign(Layer::datasets, KeyPath().child("dataset", member.place), value,
             outline_.datasets[member.key]);
    }
  }

  void read_defaults(const NodePtr& node) {
    if (node->kind != Kind::mapping) {
      add_invalid_default("", node->place);
      throw wrong_value(*node, "defaults", "a mapping of job keys");
    }
    assign(Layer::defaults, {}, node, outline_.defaults);
  }

  void read_override(const std::string& text) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0) {
      throw ManifestError{kCommandLine, in_quotes(text) + " is not KEY=VALUE",
                          "set a key for every job as in optimizer.lr=0.01"};
    }
    const std::string value = text.substr(equals + 1);
    // The shell has done the quoting, so plain text is taken whole, with any '#' or ': '.
    NodePtr node = make_node(value.empty() ? Kind::missing : Kind::scalar, kCommandLine, value);
    if (value.find_first_of("[{\"'") == 0 || value == "null") {
      try {
        node = parse_yaml(value, true, sink_);
      } catch (const ManifestError&) {
        sink_.error({kCommandLine, in_quotes(text) + " is not KEY=VALUE with a YAML value",
                     "close its brackets, and quote it for the shell: 'model.hidden=[64, 64]'"});
        node = make_node(Kind::invalid, kCommandLine);
      }
    }
    assign(Layer::command_line, KeyPath().child(text.substr(0, equals), kCommandLine), node,
           outline_.overrides);
  }

  const PathResolver& paths_;
  DiagnosticSink& sink_;
  Outline& outline_;
  std::map<std::string, NodePtr> values_;  ///< of the top-level keys
  std::set<std::string> dataset_names_;
};

}  // namespace

std::string read_setup(const NodePtr& node) {
  std::string script;
  for (const NodePtr& line : node->kind == Kind::null ? std::vector<NodePtr>() : items_of(node)) {
    if (line->kind != Kind::scalar) {
      throw wrong_value(*line, "setup", "a line for the shell",
                        "put it in quotes if it holds ': ', or starts with a bracket");
    }
    script += read_text(*line, "setup") + '\n';
  }
  return script;
}

void read_outline(const Node& document, const std::vector<std::string>& overrides,
                  const PathResolver& paths, DiagnosticSink& sink, Outline& outline) {
  if (document.kind != Kind::mapping) {
    throw ManifestError{
        document.place,
        "a manifest must be a mapping with 'jobs', but this is " + describe(document),
        "start with a line 'jobs:', and list the jobs under it"};
  }
  OutlineReader(paths, sink, outline).read(document, overrides);
}

}  // namespace packrun::manifest
