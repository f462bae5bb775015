// The copies of the user's Python modules that a run reads in place of the originals. Each lies
// under its whole path. Workers make them: see python/packrun/_worker/loading.py.
#pragma once

#include <filesystem>
#include <string>

#include <set>
#include <vector>
#include "runner/protocol/messages.h"

namespace packrun {

/// A folder for this process's copies, which is removed when it ends. It starts with those in
/// `frozen`, unless that is empty.
std::filesystem::path temporary_code_folder(const std::filesystem::path& frozen);

/// Puts into `destination` the copies so far, and copies of the modules beside their originals,
/// which a job may yet import by a name that it computes.
void keep_code(const UsersCode& code, const std::filesystem::path& destination);

/// Keeps them in a folder within `parent` that is named by its contents, and returns that. It has
/// what the jobs import, even if no worker has tried them.
std::filesystem::path freeze_code(const UsersCode& code, const std::vector<Job>& jobs,
                                  const std::filesystem::path& parent);

/// "NAME==VERSION" of Python, and of each installed package that workers have imported.
std::set<std::string> imported_packages(const UsersCode& code);

}  // namespace packrun
