#include "runner/manifest/entries/links.h"

#include <algorithm>
#include <map>
#include <set>

#include "runner/manifest/entries/entry.h"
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

}  // namespace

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

}  // namespace packrun::manifest
