#include "runner/manifest/entries/outline.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/keys/slurm_block.h"
#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"
#include "schedulers/packing/policy.h"

namespace packrun::manifest {
namespace {

bool takes_mapping(std::string_view name) {
  return name == "sweep" || std::ranges::any_of(job_keys(), [&](const JobKey& key) {
           return is_within(key.parameter.name, name);
         });
}

bool is_job_key(std::string_view name) {
  return takes_mapping(name) || name == "from" || name == "after" || find_job_key(name) != nullptr;
}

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

// Keys that lack their indentation would each be an error of their own.
void check_indentation(const Node& job) {
  for (size_t i = 0; i + 1 < job.members.size(); ++i) {
    const Member& group = job.members[i];
    const Member& next = job.members[i + 1];
    const bool is_stray = next.key == "name" || !is_job_key(next.key.substr(0, next.key.find('.')));
    if (group.value->kind == Kind::missing && takes_mapping(group.key) && is_stray &&
        next.place.column == group.place.column) {
      throw ManifestError{
          group.place, in_quotes(group.key) + " has no value",
          "indent " + in_quotes(next.key) + " and the other keys that belong to it"};
    }
  }
}

class OutlineReader {
 public:
  OutlineReader(const PathResolver& paths, DiagnosticSink& reporter, Outline& outline)
      : paths_(paths), reporter_(reporter), outline_(outline) {}

  void read(const Node& document, const std::vector<std::string>& overrides) {
    if (const Member* version = document.find("version")) {
      check_version(*version->value);
    }
    sort_members(document);
    read_key("name", [&](const NodePtr& node) { outline_.name = read_text(*node, "name"); });
    read_key("policy", [&](const NodePtr& node) { outline_.policy = read_policy(*node); });
    read_key("max_failures",
             [&](const NodePtr& node) { outline_.max_failures = read_max_failures(*node); });
    read_key("output", [&](const NodePtr& node) { read_output(*node); });
    read_key("plugin_path", [&](const NodePtr& node) { read_plugin_path(node); });
    read_key("slurm", [&](const NodePtr& node) {
      outline_.slurm = read_slurm_block(*node, paths_, reporter_);
    });
    read_key("datasets", [&](const NodePtr& node) { read_datasets(*node); });
    read_key("defaults", [&](const NodePtr& node) { read_defaults(node); });
    for (const std::string& text : overrides) {
      attempt([&] { read_override(text); });
    }
    if (!values_.contains("jobs")) {
      throw ManifestError{document.place, "the manifest has no 'jobs'",
                          "add a list such as jobs: [{model: mlp, dataset: NAME}]"};
    }
    read_entries(*values_.at("jobs"));
  }

 private:
  template <typename Action>
  bool attempt(const Action& action) {
    try {
      action();
      return true;
    } catch (const ManifestError& mistake) {
      reporter_.error(mistake);
      return false;
    }
  }

  template <typename Action>
  void read_key(const std::string& key, const Action& action) {
    if (const auto found = values_.find(key); found != values_.end()) {
      attempt([&] { action(found->second); });
    }
  }

  Flattener flattener(Layer layer) const { return {layer, dataset_names_}; }

  // Stands in for keys that could not be read, so that no job is said to lack them.
  void add_invalid_default(std::string_view key, Place place) {
    append(flattener(Layer::defaults)
               .flatten(KeyPath().child(key, place), make_node(Kind::invalid, place)),
           outline_.defaults);
  }

  static void append(const Assignments& more, Assignments& assignments) {
    assignments.insert(assignments.end(), more.begin(), more.end());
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
        reporter_.error({member.place, "unknown key " + in_quotes(member.key), advice});
      }
    }
  }

  void read_output(const Node& node) {
    outline_.output = paths_.resolve(read_text(node, "output"), node.place);
    std::error_code error;
    if (exists(outline_.output, error) && !is_directory(outline_.output, error)) {
      throw wrong_value(node, "output", "a folder", "a file has that name");
    }
  }

  void read_plugin_path(const NodePtr& node) {
    for (const NodePtr& item : items_of(node)) {
      outline_.names_are_complete &= attempt([&] {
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
    const Member* plugin = node.find("plugin");
    if (node.kind != Kind::mapping || (plugin != nullptr && plugin->value->members.empty())) {
      outline_.names_are_complete = false;
      throw ManifestError{node.place, "'datasets' must be a mapping from names to datasets",
                          "write datasets: {NAME: {plugin: ...}}"};
    }
    for (const Member& member : node.members) {
      NodePtr value = member.value;
      if (value->find("plugin") == nullptr) {
        reporter_.error({member.place, "the dataset " + in_quotes(member.key) + " has no 'plugin'",
                         "a dataset is a mapping such as {plugin: synthetic, train: 1000}"});
        value = make_node(Kind::invalid, member.place);
      }
      dataset_names_.insert(member.key);
      outline_.datasets[member.key] =
          flattener(Layer::datasets).flatten(KeyPath().child("dataset", member.place), value);
    }
  }

  void read_defaults(const NodePtr& node) {
    if (node->kind != Kind::mapping) {
      add_invalid_default("", node->place);
      throw wrong_value(*node, "defaults", "a mapping of job keys");
    }
    append(flattener(Layer::defaults).flatten({}, node), outline_.defaults);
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
        node = parse_yaml(value, true, reporter_);
      } catch (const ManifestError&) {
        reporter_.error(
            {kCommandLine, in_quotes(text) + " is not KEY=VALUE with a YAML value",
             "close its brackets, and quote it for the shell: 'model.hidden=[64, 64]'"});
        node = make_node(Kind::invalid, kCommandLine);
      }
    }
    append(flattener(Layer::command_line)
               .flatten(KeyPath().child(text.substr(0, equals), kCommandLine), node),
           outline_.overrides);
  }

  void read_entries(const Node& node) {
    if (node.items.empty()) {
      throw wrong_value(node, "jobs", "a list of at least one job", "start each job with '- '");
    }
    size_t job_count = 0;
    for (size_t i = 0; i < node.items.size(); ++i) {
      const Node& item = *node.items[i];
      if (item.kind != Kind::mapping) {
        reporter_.error({item.place, "a job must be a mapping of keys, but is " + describe(item),
                         "write - {model: mlp, dataset: NAME}"});
        continue;
      }
      if (!attempt([&] { check_indentation(item); })) {
        continue;
      }
      job_count += outline_.entries.emplace_back(read_entry(item, i + 1)).sweep.size();
      if (job_count > kMaxJobs) {
        throw too_many_jobs(item.place);
      }
    }
    link_entries(outline_.entries, reporter_);
  }

  void read_contest(const Node& from, Entry& entry) {
    entry.best = read_best(from, reporter_);
    if (const Member* job = from.find("job")) {
      entry.from = read_links({"from.job", job->place, job->value}, reporter_);
    }
    if (entry.from.empty()) {
      entry.from.push_back({"", from.place});
      if (!entry.best->has_errors) {
        reporter_.error({from.place, "'from.job' names no entry", "write job: NAME"});
      }
    }
  }

  Entry read_entry(const Node& node, size_t position) {
    Entry entry{.name = fmt::format("job-{}", position), .place = node.place};
    Node settings{.kind = Kind::mapping};
    Node dotted_from{.kind = Kind::mapping, .place = node.place};
    for (const Member& member : node.members) {
      if (member.key == "name") {
        attempt([&] { entry.name = read_text(*member.value, "name"); });
      } else if (member.key == "sweep") {
        entry.sweep = Sweep(*member.value, flattener(Layer::sweep), paths_, reporter_);
      } else if (member.key == "from" && member.value->kind == Kind::mapping) {
        read_contest(*member.value, entry);
      } else if (is_within(member.key, "from") && node.find("from") == nullptr) {
        dotted_from.members.push_back(
            {member.key.substr(member.key.find('.') + 1), member.place, member.value});
      } else if (member.key == "from" || member.key == "after") {
        (member.key == "from" ? entry.from : entry.after) = read_links(member, reporter_);
      } else {
        settings.members.push_back(member);
      }
    }
    if (!dotted_from.members.empty()) {
      read_contest(dotted_from, entry);
    }
    entry.assignments =
        flattener(Layer::job).flatten({}, std::make_shared<Node>(std::move(settings)));
    return entry;
  }

  const PathResolver& paths_;
  DiagnosticSink& reporter_;
  Outline& outline_;
  std::map<std::string, NodePtr> values_;  ///< of the top-level keys
  std::set<std::string> dataset_names_;
};

// The strongest "dataset:" that names an entry or a plugin discards the others, lest a job train
// on one dataset's files and test on another's.
void choose_dataset(const Outline& outline, Stack& stack) {
  const auto last = std::find_if(stack.rbegin(), stack.rend(), [](const Assignment* assignment) {
    return !assignment->dataset_definition.empty();
  });
  if (last == stack.rend()) {
    return;
  }
  const Assignment& chosen = **last;
  std::erase_if(stack, [&](const Assignment* other) {
    return other->dataset_definition.empty()
               ? other->layer < chosen.layer && other->key() == "dataset.plugin"
               : other->dataset_definition != chosen.dataset_definition;
  });
  if (chosen.key() == "dataset") {
    // An entry's keys are weaker than the job's, and than those written beside its name.
    auto position =
        std::ranges::lower_bound(stack, std::min(chosen.layer, Layer::job), {}, &Assignment::layer);
    for (const Assignment& assignment : outline.datasets.at(chosen.value->text)) {
      position = stack.insert(position, &assignment) + 1;
    }
  }
}

// Through an anchor, a refit may repeat what its candidates started from before their sweep.
bool is_shared_with_candidates(const Assignment& assignment, const Entry& refit,
                               const Assignments& defaults) {
  const auto has_it = [&](const Assignments& assignments) {
    return std::ranges::any_of(assignments, [&](const Assignment& other) {
      return other.value == assignment.value && other.key() == assignment.key();
    });
  };
  return has_it(defaults) || std::ranges::any_of(refit.from, [&](const Link& link) {
           return std::ranges::any_of(
               link.entries, [&](const Entry* other) { return has_it(other->assignments); });
         });
}

}  // namespace

Stack Outline::stack(const Entry& entry, size_t point, Layer top) const {
  Stack stack;
  const auto push = [&](const Assignments& assignments) {
    for (const Assignment& assignment : assignments) {
      stack.push_back(&assignment);
    }
  };
  push(defaults);
  push(entry.assignments);
  entry.sweep.push_point(point, stack);
  push(overrides);
  std::erase_if(stack, [&](const Assignment* assignment) { return assignment->layer > top; });
  if (entry.is_refit()) {
    std::erase_if(stack, [&](const Assignment* each) {
      return each->layer == Layer::command_line
                 ? is_replaced_by_parent(*each)
                 : is_left_to_winner(each->key(), *entry.best) &&
                       is_shared_with_candidates(*each, entry, defaults);
    });
  } else if (!entry.from.empty()) {
    std::erase_if(stack, [](const Assignment* each) { return is_replaced_by_parent(*each); });
  }
  choose_dataset(*this, stack);
  return stack;
}

void read_outline(const Node& document, const std::vector<std::string>& overrides,
                  const PathResolver& paths, DiagnosticSink& reporter, Outline& outline) {
  if (document.kind != Kind::mapping) {
    throw ManifestError{
        document.place,
        "a manifest must be a mapping with 'jobs', but this is " + describe(document),
        "start with a line 'jobs:', and list the jobs under it"};
  }
  OutlineReader(paths, reporter, outline).read(document, overrides);
}

}  // namespace packrun::manifest
