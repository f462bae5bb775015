#include "runner/record/command_folders.h"

#include <array>

#include "runner/record/run_lock.h"

namespace packrun::record {
namespace {

/// The folder is last, so that its place says whether a move is complete.
std::array<std::filesystem::path, 4> command_files(const RunDirectory& directory,
                                                   const std::string& name) {
  return {directory.job_metrics(name), directory.earlier_metrics(name), directory.job_log(name),
          directory.job_folder(name)};
}

void move_command_files(const std::array<std::filesystem::path, 4>& from,
                        const std::array<std::filesystem::path, 4>& to) {
  for (size_t index = 0; index < from.size(); ++index) {
    if (exists(from[index])) {
      create_directories(to[index].parent_path());
      rename(from[index], to[index]);
    }
  }
}

}  // namespace

void set_result_aside(const RunDirectory& directory, const JobRecord& job) {
  if (!job.is_finished()) {
    return;
  }
  const auto kept = command_files(directory.superseded(), job.result->stored_name(job.job.id));
  if (!exists(kept.back())) {
    move_command_files(command_files(directory, job.job.id), kept);
    create_directories(kept.back());
  }
}

void set_all_aside(const RunDirectory& directory, const JobRecord& job) {
  set_result_aside(directory, job);
  const std::string name = Result{.end_time = seconds_since_epoch()}.stored_name(job.job.id);
  move_command_files(command_files(directory, job.job.id),
                     command_files(directory.superseded(), name + "-unfinished"));
}

void bring_result_back(const RunDirectory& directory, const JobRecord& job) {
  if (!job.is_finished()) {
    return;
  }
  const auto kept = command_files(directory.superseded(), job.result->stored_name(job.job.id));
  if (exists(kept.back())) {
    const auto present = command_files(directory, job.job.id);
    // Without a folder, the files are those of a move that was cut short.
    if (exists(present.back())) {
      for (const std::filesystem::path& file : present) {
        remove_all(file);
      }
    }
    move_command_files(kept, present);
  }
}

}  // namespace packrun::record
