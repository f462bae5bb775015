#include "runner/job/run_directory.h"

namespace packrun {

std::set<std::string> RunDirectory::checkpointed_jobs() const {
  std::set<std::string> ids;
  std::error_code no_folder;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(checkpoints(), no_folder)) {
    if (file == checkpoint(file.stem())) {
      ids.insert(file.stem());
    }
  }
  return ids;
}

}  // namespace packrun
