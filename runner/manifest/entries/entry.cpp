#include "runner/manifest/entries/entry.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

bool takes_mapping(std::string_view name) {
  return name == "sweep" || std::ranges::any_of(job_keys(), [&](const JobKey& key) {
           return is_within(key.parameter.name, name);
         });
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
  if (const Member* job = from.find("job")) {
    entry.from = read_links({"from.job", job->place, job->value}, sink);
  }
  if (entry.from.empty()) {
    entry.from.push_back({"", from.place});
    if (!entry.best->has_errors) {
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
