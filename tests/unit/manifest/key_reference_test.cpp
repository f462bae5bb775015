// The tables of job keys in docs/reference/manifest.md follow from job_keys(). Only a key's
// meaning, which may link to other pages, is written on the page. scripts/command-reference
// rewrites the rest.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "runner/job/job_keys.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/files.h"

namespace packrun::test {
namespace {

constexpr const char* kManual = PACKRUN_SOURCE_DIR "/docs/reference/manifest.md";
constexpr std::string_view kTableHead =
    "| Key | Default or choices | Meaning |\n| --- | --- | --- |\n";

using KeyRows = std::vector<const JobKey*>;

std::string as_code(const std::vector<std::string>& words) {
  manifest::Names quoted;
  for (const std::string& word : words) {
    quoted.push_back('`' + word + '`');
  }
  return manifest::listed(quoted, "or");
}

std::string default_of(const JobKey& key) {
  const Value& value = key.parameter.default_value;
  if (value.is_none()) {
    return key.parameter.required ? "required" : "";
  }
  return as_code({key.syntax == Syntax::duration ? fmt::format("{}m", value.as<double>() / 60)
                                                 : display_text(value)});
}

std::string choices_of(const JobKey& key) {
  manifest::Names marked;
  for (const std::string& choice : key.parameter.choices) {
    const std::string code = as_code({choice});
    marked.push_back(code == default_of(key) ? "**" + code + "**" : code);
  }
  return fmt::format("{}", fmt::join(marked, ", "));
}

/// A key that is not on the page yet gets its help.
std::string meaning_of(const Parameter& parameter, const std::string& page) {
  const size_t row = page.find("\n| `" + parameter.name + "` ", page.find(kTableHead));
  if (row == std::string::npos) {
    return parameter.help;
  }
  const size_t end = page.find(" |\n", row);
  const size_t start = page.rfind(" | ", end - 1) + 3;
  return page.substr(start, end - start);
}

/// The values of its selectors with which a key applies. A table's heading tells the task.
std::string uses_of(const KeyRows& rows) {
  std::vector<std::string> uses;
  for (const JobKey* row : rows) {
    const Condition& condition = row->only_if;
    if (condition.selector.empty() || condition.selector == "task") {
      return "";
    }
    uses.insert(uses.end(), condition.values.begin(), condition.values.end());
  }
  const JobKey* selector = find_job_key(rows.front()->only_if.selector);
  const bool is_always = std::ranges::is_permutation(uses, selector->parameter.choices);
  return is_always ? "" : fmt::format(" ({})", as_code(uses));
}

std::string line_for(const KeyRows& rows, const std::string& page) {
  const JobKey& first = *rows.front();
  std::string values = first.parameter.choices.empty() ? default_of(first) : choices_of(first);
  for (const JobKey* row : rows) {
    if (default_of(*row) != default_of(first)) {
      values += fmt::format("; for {}, {}", as_code(row->only_if.values),
                            default_of(*row).empty() ? "none" : default_of(*row));
    }
  }
  return fmt::format("| `{}`{} | {} | {} |\n", first.parameter.name, uses_of(rows), values,
                     meaning_of(first.parameter, page));
}

/// Its place on the page.
size_t table_of(const JobKey& key) {
  constexpr std::array<std::string_view, 3> kGroups{"optimizer", "early_stop", "dataset"};
  const std::string_view name = key.parameter.name;
  const auto* group = std::ranges::find(kGroups, name.substr(0, name.find('.')));
  if (group != kGroups.end()) {
    return 2 + (group - kGroups.begin());
  }
  const std::vector<std::string>& uses = key.only_if.values;
  return uses.empty() || uses.front() == "eval" || uses.front() == "command" ? 0 : 1;
}

std::string with_current_tables(const std::string& page) {
  std::map<std::string, KeyRows> by_name;
  for (const JobKey& key : job_keys()) {
    by_name[key.parameter.name].push_back(&key);
  }
  std::map<size_t, std::string> tables;
  for (const JobKey& key : job_keys()) {
    if (const KeyRows& rows = by_name[key.parameter.name]; rows.front() == &key) {
      tables[table_of(key)] += line_for(rows, page);
    }
  }
  std::string text = page;
  size_t start = 0;
  for (const auto& [place, lines] : tables) {
    start = text.find(kTableHead, start);
    REQUIRE(start != std::string::npos);
    start += kTableHead.size();
    text.replace(start, text.find("\n\n", start - 1) + 1 - start, lines);
  }
  return text;
}

}  // namespace

TEST_CASE("the manual's tables of keys are current") {
  if (std::getenv("PACKRUN_REWRITE_DOCS") != nullptr) {
    replace_file(kManual, with_current_tables(read_file(kManual)));
  }
  const std::string page = read_file(kManual);
  const bool is_current = page == with_current_tables(page);
  CHECK_MESSAGE(is_current, "scripts/command-reference brings the page up to date");
}

TEST_CASE("the manual names each key that a job's id leaves out") {
  const std::string page = read_file(kManual);
  const size_t start = page.find("## Job ids");
  const std::string section = page.substr(start, page.find("\n## ", start) - start);
  for (const JobKey& key : job_keys()) {
    CAPTURE(key.parameter.name);
    CHECK((key.in_id || section.find('`' + key.parameter.name + '`') != std::string::npos));
  }
}

}  // namespace packrun::test
