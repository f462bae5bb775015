#include "runner/record/saved_files.h"

#include <array>

#include "formats/weights/safetensors.h"
#include "runner/support/files.h"

namespace packrun::record {

namespace fs = std::filesystem;

namespace {

struct SavedFile {
  fs::path present;
  fs::path kept;
  bool is_saved = false;
  std::string checksum;
};

std::array<SavedFile, 3> files_of(const RunDirectory& directory, const std::string& id,
                                  const Result& result) {
  const std::string name = result.stored_name(id);
  const Checksums& checksums = result.outcome.checksums;
  const bool has_files = is_finished(result.outcome.state);
  return {{{directory.weights(id), directory.superseded().weights(name),
            has_files && result.saved.weights != "none", checksums.weights},
           {directory.predictions(id), directory.superseded().predictions(name),
            has_files && result.saved.predictions, checksums.predictions},
           {directory.state(id), directory.superseded().state(name),
            has_files && result.saved.state, checksums.state}}};
}

}  // namespace

bool SavedFiles::lacks_something(const Job& job, const Result& result) const {
  const Saved asked = Saved::asked_by(job.settings);
  if (asked.weights == "none" && !asked.predictions && !asked.state) {
    return false;
  }
  // A job that diverged may have had nothing to save, and would only diverge again.
  const auto is_lost = [&](const SavedFile& file) {
    return has_succeeded(result.outcome.state) &&
           !is_sound(fs::exists(file.kept) ? file.kept : file.present, file.checksum);
  };
  const auto [weights, predictions, state] = files_of(directory_, job.id, result);
  if (asked.weights != "none" && (asked.weights != result.saved.weights || is_lost(weights))) {
    return true;
  }
  return (asked.predictions && (!result.saved.predictions || is_lost(predictions))) ||
         (asked.state && (!result.saved.state || is_lost(state)));
}

void SavedFiles::keep(const std::string& id, const Result& result) {
  for (const SavedFile& file : files_of(directory_, id, result)) {
    if (!file.is_saved || fs::exists(file.kept) || !is_sound(file.present, file.checksum)) {
      continue;
    }
    has_second_names_ = true;
    fs::create_directories(file.kept.parent_path());
    replace_file(file.kept, [&](const fs::path& temporary) {
      std::error_code has_no_links;
      fs::create_hard_link(file.present, temporary, has_no_links);
      if (has_no_links) {
        fs::copy_file(file.present, temporary);
      }
    });
  }
}

void SavedFiles::release(const std::string& id, const Result& result) const {
  for (const SavedFile& file : files_of(directory_, id, result)) {
    fs::remove(file.kept);
  }
}

void SavedFiles::clear(const std::string& id) const {
  fs::remove(directory_.weights(id));
  fs::remove(directory_.predictions(id));
  fs::remove(directory_.state(id));
}

void SavedFiles::arrange(const JobRecord& job) const {
  if (!job.has_superseded && !has_second_names_) {
    return;
  }
  for (const SavedFile& file : files_of(directory_, job.job.id, job.result.value_or(Result{}))) {
    if (file.is_saved && fs::exists(file.kept)) {
      fs::create_directories(file.present.parent_path());
      fs::rename(file.kept, file.present);
      fs::remove(file.kept);  // which renaming leaves if both are one file
    } else if (!file.is_saved && job.has_superseded) {
      fs::remove(file.present);
    }
  }
}

void SavedFiles::tidy() const {
  const RunDirectory kept = directory_.superseded();
  for (const fs::path& folder : {kept.weights("").parent_path(), kept.predictions("").parent_path(),
                                 kept.state("").parent_path(), kept.root}) {
    remove_temporaries(folder);
    if (std::error_code is_not_empty; fs::is_directory(folder)) {
      fs::remove(folder, is_not_empty);
    }
  }
}

bool SavedFiles::is_sound(const fs::path& file, const std::string& checksum) const {
  if (!checksum.empty()) {
    return versions_->present_hash(file) == checksum;
  }
  try {
    formats::read_safetensors(file);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace packrun::record
