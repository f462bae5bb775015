#include "runner/record/identifier.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "formats/weights/safetensors.h"
#include "runner/job/command_line.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun::record {
namespace {

namespace fs = std::filesystem;

// Journals of packrun 0.1.0 name inputs by fingerprints that only sample large files.
constexpr uintmax_t kWholeFileBytes = 4 << 20;
constexpr uintmax_t kSamples = 64;
constexpr uintmax_t kSampleBytes = 16 << 10;
constexpr size_t kSampledFiles = 16;

std::string file_fingerprint(const fs::path& path) {
  const uintmax_t size = fs::file_size(path);
  if (size <= kWholeFileBytes) {
    return stable_hash(read_file(path));
  }
  const FileDescriptor file = open_file(path, O_RDONLY);
  std::string samples(kSamples * kSampleBytes, '\0');
  for (uintmax_t sample = 0; sample < kSamples; ++sample) {
    const auto offset = static_cast<off_t>((size - kSampleBytes) * sample / (kSamples - 1));
    if (::pread(file.get(), &samples[sample * kSampleBytes], kSampleBytes, offset) < 0) {
      throw_errno("cannot read " + path.string());
    }
  }
  return stable_hash(samples + std::to_string(size));
}

std::string folder_fingerprint(const fs::path& folder, const FileStamp& stamp) {
  const std::vector<fs::path>& files = stamp.files;
  const size_t stride =
      stamp.bytes <= kWholeFileBytes ? 1 : (files.size() + kSampledFiles - 1) / kSampledFiles;
  std::string listing;
  for (size_t index = 0; index < files.size(); ++index) {
    const fs::path& file = files[index];
    listing += fmt::format("{} {} {}\n", file.lexically_relative(folder).string(),
                           fs::file_size(file), index % stride == 0 ? file_fingerprint(file) : "");
  }
  return stable_hash(listing);
}

/// Such a journal does not say which digest an unfinished job had, but its checkpoint does. Empty
/// if that cannot be read.
std::string inputs_of_checkpoint(const fs::path& file) try {
  for (const auto& [name, array] : formats::read_safetensors(file)) {
    if (name == "bookmark") {
      const auto* bytes = reinterpret_cast<const uint8_t*>(array.data);
      return nlohmann::json::from_cbor(bytes, bytes + array.shape.at(0)).value("inputs", "");
    }
  }
  return "";
} catch (const std::exception&) {
  return "";
}

/// Whether those inputs were made from that digest of the parent's, or from none.
bool descends_from(const InputsDefined& sampled, const std::string& parents_inputs) {
  std::string listing;
  for (const auto& [key, fingerprint] : sampled.files) {
    listing += fmt::format("{}={}\n", key, fingerprint);
  }
  return stable_hash(listing + parents_inputs) == sampled.inputs;
}

std::string entry_in(const Fingerprints& entries, const std::string& key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : "";
}

std::string clause_for_rule(const std::string& name) {
  if (name == "save.only") {
    return "`save.only` decides what a weights file holds";
  }
  return name == "save.weights" ? "`save.weights: best` decides which weights a row describes"
                                : "a fault has been mended (" + name + ")";
}

}  // namespace

/// The keys of files that commands name, and that were not there when those were to run. They are
/// the run's own making, and no inputs, unless jobs have only failed without them.
const std::set<std::string>& Identifier::made_files() {
  if (made_files_) {
    return *made_files_;
  }
  std::set<std::string>& made = made_files_.emplace();
  std::set<std::string> missed;
  std::set<std::string> not_needed;
  for (const JobRecord& known : record_->all_jobs()) {
    for (const std::string& word : possible_files(known.job)) {
      const std::string key = kNamedFilePrefix + word;
      made.insert(key);
      if (known.is_finished() || known.state() == JobState::failed) {
        (known.is_finished() ? not_needed : missed).insert(key);
      }
    }
  }
  std::erase_if(made, [&](const std::string& key) {
    return missed.contains(key) && !not_needed.contains(key);
  });
  for (const auto& [digest, known] : record_->all_inputs()) {
    for (const auto& [key, hash] : known.inputs.files) {
      made.erase(key);
    }
  }
  return made;
}

InputsDefined Identifier::identify(const Job& job) {
  static const Identity kNoParent;
  const Value* parent_id = job.settings.find("parent");
  const Identity& parent = parent_id != nullptr ? of(parent_id->as<std::string>()) : kNoParent;
  InputsDefined now = is_command(job.settings) ? scanner_->scan(job, parent.inputs, made_files())
                                               : scanner_->scan(job, parent.inputs);
  const auto paths = std::views::values(now.paths);
  Identity identity{.inputs = now.inputs,
                    .paths = &*path_sets_.emplace(paths.begin(), paths.end()).first,
                    .trained_on_test = scanner_->is_trained_on_test(job.id)};
  if (const JobRecord* known = record_->find(job.id)) {
    identity.sampled_inputs =
        known->inputs == now.inputs ? known->sampled_inputs : find_sampled(*known, now, parent);
    const auto is_of_these = [&](const Result& result) {
      return result.inputs == now.inputs || result.inputs == identity.sampled_inputs;
    };
    if (known->is_finished() && !is_of_these(*known->result)) {
      identity.changes = changes_since(*known->result, now, parent);
      if (identity.changes.empty()) {
        identity.changes = {"the inputs have changed"};
      }
      identity.has_earlier_result =
          std::ranges::any_of(known->superseded, is_of_these, &Superseded::result);
    }
  }
  identities_[job.id] = std::move(identity);
  return now;
}

std::string Identifier::find_sampled(const JobRecord& known, const InputsDefined& now,
                                     const Identity& parent) {
  const auto still_holds = [&](const Result& result) {
    const Record::KnownInputs* then = record_->find_inputs(result.inputs);
    return then != nullptr && !then->inputs.is_whole && changes_since(result, now, parent).empty();
  };
  if (known.result && still_holds(*known.result)) {
    return known.result->inputs;
  }
  for (const Superseded& earlier : known.superseded) {
    if (still_holds(earlier.result)) {
      return earlier.result.inputs;
    }
  }
  const Record::KnownInputs* then =
      known.inputs.empty() && checkpointed_.contains(known.job.id)
          ? record_->find_inputs(inputs_of_checkpoint(directory_.checkpoint(known.job.id)))
          : nullptr;
  return then != nullptr && !then->inputs.is_whole &&
                 changes_since(then->inputs, then->time, now, parent).empty()
             ? then->inputs.inputs
             : "";
}

std::set<std::string> Identifier::changes_since(const Result& result, const InputsDefined& now,
                                                const Identity& parent) {
  const Record::KnownInputs* then = record_->find_inputs(result.inputs);
  return then != nullptr
             ? changes_since(then->inputs, record_->launch_at(result.end_time).time, now, parent)
             : std::set<std::string>{};
}

std::set<std::string> Identifier::changes_since(const InputsDefined& then, double time,
                                                const InputsDefined& now, const Identity& parent) {
  std::set<std::string> changes;
  for (const auto& [key, path] : now.paths) {
    const std::string old_hash = entry_in(then.files, key);
    const bool is_named = key.find('+') == std::string::npos;
    if (then.is_whole ? old_hash != now.files.at(key)
                      : (is_named && old_hash.empty()) || !is_unchanged(path, old_hash, time)) {
      changes.insert(path + " has changed");
    }
  }
  for (const auto& [one, other] : {std::pair(&now, &then), std::pair(&then, &now)}) {
    for (const auto& [name, value] : one->rules) {
      if (name != kParentRule && !other->rules.contains(name)) {
        changes.insert(clause_for_rule(name));
      }
    }
  }
  if (then.is_whole ? entry_in(then.rules, kParentRule) != parent.inputs
                    : !descends_from(then, parent.sampled_inputs) ||
                          (!parent.inputs.empty() && parent.sampled_inputs.empty())) {
    changes.insert(parent.changes.begin(), parent.changes.end());
    if (parent.changes.empty()) {
      changes.insert("a parent's inputs have changed");
    }
  }
  return changes;
}

/// Whether the file is surely the one that had that fingerprint at that time. Where samples left
/// some of it out, it must also not have been modified since.
bool Identifier::is_unchanged(const std::string& path, const std::string& fingerprint,
                              double time) {
  const auto [entry, is_new] = samples_.try_emplace(path);
  Sample& sample = entry->second;
  if (const FileStamp stamp = is_new ? stamp_of(path) : FileStamp{}; !stamp.text.empty()) {
    sample = {fs::is_directory(path) ? folder_fingerprint(path, stamp) : file_fingerprint(path),
              stamp.bytes <= kWholeFileBytes, stamp.modified};
  }
  const bool is_old = sample.modified <= time;
  // A file that no setting names got no fingerprint at all.
  return fingerprint.empty() ? is_old
                             : sample.fingerprint == fingerprint && (sample.is_whole || is_old);
}

}  // namespace packrun::record
