#include "runner/node/inspection_cache.h"

#include <algorithm>

#include "runner/node/worker_process.h"
#include "runner/record/inputs.h"
#include "runner/support/environment.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLeastCachedBytes = 64 << 20;  // less is read in no time
constexpr ptrdiff_t kMostInspections = 2000;

void keep_inspection(const fs::path& file, const std::string& stamps,
                     const Inspection& inspection) {
  std::error_code ignored;
  const fs::path folder = file.parent_path();
  if (std::distance(fs::directory_iterator(folder, ignored), {}) >= kMostInspections) {
    fs::remove_all(folder, ignored);
  }
  fs::create_directories(folder, ignored);
  std::string body;
  encode(inspection, body);
  record::write_fleeting_file(file, stable_hash(body) + stable_hash(stamps) + body);
}

}  // namespace

Inspection InspectionCache::find_or(const Inspect& question,
                                    const std::function<Inspection()>& inspect) {
  const fs::path folder = user_cache_folder();
  // The encoding has no version, so the programs' stamps stand for one.
  std::string key =
      stamp(this_program()).text + stamp(worker_program()).text + stamp(worker_library()).text;
  uintmax_t bytes = 0;
  for (const auto& [name, path] : record::input_files(question.settings)) {
    key += stamp(path).text;
    bytes += stamp(path).bytes;
  }
  encode(Inspect{Settings(question.settings.flatten()), question.parent_statistics,
                 question.ranked_by},
         key);
  const fs::path file = folder / "inspections" / stable_hash(key);
  if (std::optional<Inspection> known = folder.empty() ? std::nullopt : load(file)) {
    return std::move(*known);
  }
  Inspection inspection = inspect();
  const std::string stamps = further_stamps(inspection, bytes);
  if (!folder.empty() && bytes >= kLeastCachedBytes &&
      std::ranges::none_of(inspection.issues, &SettingIssue::is_error)) {
    keep_inspection(file, stamps, inspection);
  }
  return inspection;
}

const record::FileStamp& InspectionCache::stamp(const std::string& path) {
  const auto [entry, is_new] = stamps_.try_emplace(path);
  if (is_new) {
    entry->second = record::stamp_of(path);
    entry->second.files = {};
    record::wait_until_settled(entry->second);
  }
  return entry->second;
}

std::string InspectionCache::further_stamps(const Inspection& inspection, uintmax_t& bytes) {
  std::string stamps;
  for (const SettingIssue& issue : inspection.issues) {
    if (issue.kind == SettingIssue::Kind::file_read) {
      stamps += stamp(issue.message).text + ' ';
      bytes += stamp(issue.message).bytes;
    }
  }
  return stamps;
}

std::optional<Inspection> InspectionCache::load(const fs::path& file) {
  constexpr size_t kHashDigits = 16;
  if (std::error_code ignored; !fs::exists(file, ignored)) {
    return std::nullopt;
  }
  try {
    const std::string text = read_file(file);
    std::string body = text.substr(2 * kHashDigits);
    if (!text.starts_with(stable_hash(body))) {
      return std::nullopt;
    }
    Inspection inspection = std::get<Inspection>(decode(body).at(0));
    uintmax_t bytes = 0;
    if (text.substr(kHashDigits, kHashDigits) == stable_hash(further_stamps(inspection, bytes))) {
      return inspection;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is made anew
  }
  return std::nullopt;
}

}  // namespace packrun
