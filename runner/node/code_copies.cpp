#include "runner/node/code_copies.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <set>
#include <system_error>

#include "runner/job/python_call.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"
#include "runner/support/python.h"
#include "runner/support/subprocess.h"

namespace packrun {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPackagesFolder = ".packages";

struct TemporaryCodeFolder {
  TemporaryCodeFolder() {
    if (::mkdtemp(path.data()) == nullptr) {
      throw_errno("cannot make a folder like " + path);
    }
    remove_if_killed();
  }
  TemporaryCodeFolder(const TemporaryCodeFolder&) = delete;
  TemporaryCodeFolder& operator=(const TemporaryCodeFolder&) = delete;
  ~TemporaryCodeFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  /// Ctrl-C or a kill runs no destructor, so a shell waits in the background for `lifeline` to
  /// close.
  void remove_if_killed() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw_errno("cannot make a pipe");
    }
    const FileDescriptor theirs(ends[0]);
    lifeline = FileDescriptor(ends[1]);
    const char* script = R"(trap '' INT TERM USR1 HUP; { read -r _ <&1; rm -rf "$0"; } &)";
    Subprocess({.command = {"/bin/sh", "-c", script, path},
                .descriptors = {theirs.get(), theirs.get()},
                .has_own_group = true})
        .wait(std::chrono::minutes(1));
  }

  std::string path = fs::absolute(fs::temp_directory_path()) / "packrun-code-XXXXXX";
  FileDescriptor lifeline;
};

void copy_module(const fs::path& file, const fs::path& copy) {
  if (!fs::exists(copy)) {
    fs::create_directories(copy.parent_path());
    replace_file(copy, read_file(file));
  }
}

/// Returns the folders of their originals.
std::set<fs::path> copy_copies(const fs::path& source, const fs::path& destination) {
  std::set<fs::path> folders;
  for (const auto& entry : fs::recursive_directory_iterator(source)) {
    if (entry.is_regular_file() && entry.path().extension() == ".py") {
      const fs::path relative = entry.path().lexically_relative(source);
      copy_module(entry, destination / relative);
      folders.insert("/" / relative.parent_path());
    }
  }
  return folders;
}

void copy_modules_in(const fs::path& folder, const fs::path& destination) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".py" && entry.is_regular_file(ignored) &&
        ::access(path.c_str(), R_OK) == 0) {
      copy_module(path, destination / path.relative_path());
    } else if (entry.is_directory(ignored) && !entry.is_symlink(ignored) &&
               fs::exists(path / "__init__.py", ignored)) {
      copy_modules_in(path, destination);
    }
  }
}

std::set<std::string> modules_named_by(const std::vector<Job>& jobs) {
  constexpr std::string_view kName = R"("python":")";
  std::set<std::string> modules;
  for (const Job& job : jobs) {
    for (const std::string_view group : kPythonGroups) {
      const std::string json = python_call(job.settings, std::string(group) + '.');
      for (size_t at = json.find(kName); at != std::string::npos; at = json.find(kName, at)) {
        at += kName.size();
        modules.insert(json.substr(at, json.find_first_of(":\"", at) - at));
      }
    }
  }
  return modules;
}

void copy_imported_modules(const UsersCode& code, const std::set<std::string>& modules) {
  Words command = python_command("packrun._worker.copy_modules");
  command.insert(command.end(), {code.folder, code.copies});
  command.insert(command.end(), modules.begin(), modules.end());
  Subprocess python({.command = command,
                     .environment = variables_without({}),
                     .descriptors = {STDERR_FILENO, STDERR_FILENO},
                     .searches_path = true});
  python.wait(std::chrono::minutes(10));
  if (const Subprocess::Ending& ending = python.stop(); !ending.has_succeeded) {
    throw SetupError(fmt::format("the manifest's Python modules cannot be copied: {} {}",
                                 python_interpreter(), ending.description));
  }
}

}  // namespace

fs::path temporary_code_folder(const fs::path& frozen) {
  static const TemporaryCodeFolder folder;
  if (!frozen.empty()) {
    if (!fs::is_directory(frozen)) {
      throw SetupError(fmt::format(
          "the Python modules that were frozen in {} are gone. Submit the manifest again",
          frozen.string()));
    }
    copy_copies(frozen, folder.path);
  }
  return folder.path;
}

void keep_code(const UsersCode& code, const fs::path& destination) {
  fs::create_directories(destination);
  std::set<fs::path> folders = copy_copies(code.copies, destination);
  if (!code.folder.empty()) {
    folders.insert(fs::weakly_canonical(code.folder));
  }
  for (const fs::path& folder : folders) {
    copy_modules_in(folder, destination);
  }
}

fs::path freeze_code(const UsersCode& code, const std::vector<Job>& jobs, const fs::path& parent) {
  copy_imported_modules(code, modules_named_by(jobs));
  const TemporaryCodeFolder draft;
  keep_code(code, draft.path);
  std::map<std::string, std::string> hashes;
  for (const auto& entry : fs::recursive_directory_iterator(draft.path)) {
    if (entry.is_regular_file()) {
      hashes[entry.path().lexically_relative(draft.path)] = stable_hash(read_file(entry));
    }
  }
  fs::path folder = parent / (stable_hash(fmt::format("{}", hashes)) + ".code");
  fs::create_directories(folder);
  copy_copies(draft.path, folder);
  return folder;
}

std::set<std::string> imported_packages(const UsersCode& code) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(fs::path(code.copies) / kPackagesFolder, ignored)) {
    names.insert(entry.path().filename());
  }
  return names;
}

}  // namespace packrun
