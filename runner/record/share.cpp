#include "runner/record/share.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "runner/support/text/spelling.h"

namespace packrun::record {

namespace fs = std::filesystem;

RunDirectory share_folder(const RunDirectory& directory, int split_serial, int index) {
  return {directory.shares() / fmt::format("{}-{}", split_serial, index)};
}

std::vector<RunDirectory> share_folders(const RunDirectory& directory, int split_serial) {
  std::vector<RunDirectory> folders;
  const std::string prefix = split_serial > 0 ? fmt::format("{}-", split_serial) : "";
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory.shares(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) && name.find_first_not_of("0123456789-") == std::string::npos &&
        entry.is_directory(ignored)) {
      folders.push_back({entry.path()});
    }
  }
  std::ranges::sort(folders, natural_less,
                    [](const RunDirectory& folder) { return folder.root.string(); });
  return folders;
}

std::vector<LockHolder> find_lock_holders(const RunDirectory& directory) {
  std::vector<RunDirectory> folders = share_folders(directory);
  folders.push_back(directory);
  std::vector<LockHolder> holders;
  for (const RunDirectory& folder : folders) {
    if (std::optional<LockHolder> holder = find_lock_holder(folder.root)) {
      holders.push_back(std::move(*holder));
    }
  }
  std::ranges::stable_partition(holders, &LockHolder::is_alive);
  return holders;
}

std::unique_ptr<RunLock> pass_gate(const RunDirectory& directory) {
  fs::create_directories(directory.shares());
  while (true) {
    try {
      return std::make_unique<RunLock>(directory.shares());
    } catch (const LockedError&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }
}

}  // namespace packrun::record
