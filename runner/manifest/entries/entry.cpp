#include "runner/manifest/entries/entry.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

using IndicesByName = std::map<std::string, std::vector<size_t>>;

constexpr size_t kMostNamedInCycle = 8;

IndicesByName index_by_name(const std::vector<Entry>& entries) {
  IndicesByName indices;
  for (size_t index = 0; index < entries.size(); ++index) {
    indices[entries[index].name].push_back(index);
  }
  return indices;
}

std::vector<Link*> links_of(Entry& entry) {
  std::vector<Link*> links;
  for (std::vector<Link>* list : {&entry.from, &entry.after}) {
    for (Link& link : *list) {
      links.push_back(&link);
    }
  }
  return links;
}

/// Puts entries in an order in which each follows those that it names, and is otherwise as early
/// as it was written.
class Sorter {
 public:
  Sorter(std::vector<Entry>& entries, DiagnosticSink& sink)
      : entries_(entries), sink_(sink), by_name_(index_by_name(entries)) {}

  std::vector<size_t> sort() {
    std::vector<size_t> order;
    std::vector<Mark> marks(entries_.size(), Mark::new_one);
    for (size_t first = 0; first < entries_.size(); ++first) {
      // A stack of its own, since a generated chain may be long.
      std::vector<Visit> path;
      const auto enter = [&](size_t index) {
        if (marks[index] == Mark::new_one) {
          marks[index] = Mark::on_path;
          path.push_back({index, targets_of(entries_[index])});
        }
      };
      for (enter(first); !path.empty();) {
        Visit& visit = path.back();
        if (visit.next == visit.targets.size()) {
          marks[visit.index] = Mark::placed;
          order.push_back(visit.index);
          path.pop_back();
        } else if (const auto [link, index] = visit.targets[visit.next++];
                   marks[index] == Mark::on_path) {
          break_cycle(*link, path, index);
        } else {
          enter(index);
        }
      }
    }
    return order;
  }

 private:
  enum class Mark : uint8_t { new_one, on_path, placed };
  using Targets = std::vector<std::pair<Link*, size_t>>;

  struct Visit {
    size_t index;
    Targets targets;
    size_t next = 0;
  };

  Targets targets_of(Entry& entry) {
    Targets targets;
    for (Link* link : links_of(entry)) {
      if (const auto found = by_name_.find(link->name); found != by_name_.end()) {
        for (const size_t index : found->second) {
          targets.emplace_back(link, index);
        }
      } else if (!link->name.empty()) {
        report_unknown(*link);
      }
    }
    return targets;
  }

  void report_unknown(const Link& link) {
    Names names;
    for (const auto& [name, indices] : by_name_) {
      names.push_back(name);
    }
    sink_.error({link.place, "no entry of 'jobs' is named " + in_quotes(link.name),
                 suggest(link.name, names, "give the entry that you mean a 'name'")});
  }

  void break_cycle(Link& link, const std::vector<Visit>& path, size_t start) {
    if (link.name.empty()) {
      return;
    }
    std::string cycle;
    size_t named = 0;
    for (auto visit = std::ranges::find(path, start, &Visit::index);
         visit != path.end() && named <= kMostNamedInCycle; ++visit, ++named) {
      cycle +=
          (named < kMostNamedInCycle ? in_quotes(entries_[visit->index].name) : "...") + " -> ";
    }
    sink_.error({link.place, "'from' and 'after' form a cycle: " + cycle + in_quotes(link.name),
                 "each waits for the next, so none could start"});
    link.name.clear();
  }

  std::vector<Entry>& entries_;
  DiagnosticSink& sink_;
  IndicesByName by_name_;
};

void check_job_count(const std::vector<Entry>& entries) {
  std::vector<size_t> counts;
  size_t total = 0;
  for (const Entry& entry : entries) {
    size_t parents = 0;
    for (const Link& link : entry.from) {
      for (const Entry* parent : link.entries) {
        parents += counts[static_cast<size_t>(parent - entries.data())];
      }
    }
    total +=
        counts.emplace_back((entry.from.empty() || entry.best ? 1 : parents) * entry.sweep.size());
    if (total > kMaxJobs) {
      throw too_many_jobs(entry.place);
    }
  }
}

/// A name, or a list of names. One that cannot be read is reported, and becomes an empty name.
std::vector<Link> read_links(const Member& member, DiagnosticSink& sink) {
  std::vector<Link> links;
  std::set<std::string> seen;
  for (const NodePtr& item : items_of(member.value)) {
    if (item->kind == Kind::scalar && !item->text.empty()) {
      if (seen.insert(item->text).second) {
        links.push_back({item->text, item->place});
      }
      continue;
    }
    links.push_back({"", item->place});
    sink.error(wrong_value(
        *item, member.key, "the name of an entry, or a list of names",
        item->find("best") != nullptr ? "write from: {job: [NAME, ...], best: METRIC}" : ""));
  }
  return links;
}

/// Moves each entry behind those that it names, and fills in their links. Reports unknown names
/// and cycles. Throws ManifestError if the children come to too many jobs.
void link_entries(std::vector<Entry>& entries, DiagnosticSink& sink) {
  if (std::ranges::all_of(entries, [](Entry& entry) { return links_of(entry).empty(); })) {
    return;
  }
  std::vector<Entry> sorted;
  sorted.reserve(entries.size());
  for (const size_t index : Sorter(entries, sink).sort()) {
    sorted.push_back(std::move(entries[index]));
  }
  entries = std::move(sorted);
  IndicesByName by_name = index_by_name(entries);
  for (Entry& entry : entries) {
    for (Link* link : links_of(entry)) {
      for (const size_t index : by_name[link->name]) {
        link->entries.push_back(&entries[index]);
      }
    }
  }
  check_job_count(entries);
}

bool takes_mapping(std::string_view name) {
  return name == "sweep" || name == "loss" ||
         std::ranges::any_of(
             job_keys(), [&](const JobKey& key) { return is_within(key.parameter.name, name); });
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

void read_from_best(const Node& from, Entry& entry, DiagnosticSink& sink) {
  entry.best = read_best(from, sink);
  entry.resumes = read_resume(from, sink);
  if (const Member* job = from.find("job")) {
    entry.from = read_links({"from.job", job->place, job->value}, sink);
  }
  if (entry.from.empty()) {
    entry.from.push_back({"", from.place});
    if (!entry.best || !entry.best->has_errors) {
      sink.error({from.place, "'from.job' names no entry", "write job: NAME"});
    }
  }
}

Entry read_entry(const Node& node, size_t position, const std::set<std::string>& dataset_names,
                 const PathResolver& paths, DiagnosticSink& sink) {
  Entry entry{.name = fmt::format("job-{}", position), .place = node.place};
  Node settings{.kind = Kind::mapping};
  Node dotted_from{.kind = Kind::mapping, .place = node.place};
  for (const Member& member : node.members) {
    if (member.key == "name") {
      sink.attempt([&] { entry.name = read_text(*member.value, "name"); });
    } else if (member.key == "sweep") {
      entry.sweep = Sweep(*member.value, Flattener(Layer::sweep, dataset_names), paths, sink);
    } else if (member.key == "from" && member.value->kind == Kind::mapping) {
      read_from_best(*member.value, entry, sink);
    } else if (is_within(member.key, "from") && node.find("from") == nullptr) {
      dotted_from.members.push_back(
          {member.key.substr(member.key.find('.') + 1), member.place, member.value});
    } else if (member.key == "from" || member.key == "after") {
      (member.key == "from" ? entry.from : entry.after) = read_links(member, sink);
    } else {
      settings.members.push_back(member);
    }
  }
  if (!dotted_from.members.empty()) {
    read_from_best(dotted_from, entry, sink);
  }
  entry.assignments =
      Flattener(Layer::job, dataset_names).flatten({}, std::make_shared<Node>(std::move(settings)));
  return entry;
}

}  // namespace

bool is_job_key(std::string_view name) {
  return takes_mapping(name) || name == "from" || name == "after" || find_job_key(name) != nullptr;
}

std::vector<Entry> read_entries(const Node& node, const std::set<std::string>& dataset_names,
                                const PathResolver& paths, DiagnosticSink& sink) {
  if (node.items.empty()) {
    throw wrong_value(node, "jobs", "a list of at least one job", "start each job with '- '");
  }
  std::vector<Entry> entries;
  size_t job_count = 0;
  for (size_t i = 0; i < node.items.size(); ++i) {
    const Node& item = *node.items[i];
    if (item.kind != Kind::mapping) {
      sink.error({item.place, "a job must be a mapping of keys, but is " + describe(item),
                  "write - {model: mlp, dataset: NAME}"});
      continue;
    }
    if (!sink.attempt([&] { check_indentation(item); })) {
      continue;
    }
    job_count +=
        entries.emplace_back(read_entry(item, i + 1, dataset_names, paths, sink)).sweep.size();
    if (job_count > kMaxJobs) {
      throw too_many_jobs(item.place);
    }
  }
  link_entries(entries, sink);
  return entries;
}

}  // namespace packrun::manifest
