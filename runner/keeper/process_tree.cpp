#include "runner/keeper/process_tree.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

namespace packrun::keeper {
namespace {

std::vector<Process> all_processes() {
  std::vector<Process> processes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    const std::string number = entry->path().filename();
    std::string line;
    if (std::isdigit(static_cast<unsigned char>(number.front())) == 0 ||
        !std::getline(std::ifstream(entry->path() / "stat"), line, '\0')) {
      continue;
    }
    // The name may hold anything. proc(5) has the fields behind it.
    const size_t name_start = line.find('(') + 1;
    const size_t name_end = line.rfind(')');
    std::istringstream rest(line.substr(name_end + 1));
    const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
    // A process whose first thread has ended counts as a zombie too.
    if (fields.size() < 18 || (fields[0] == "Z" && fields[17] == "1")) {
      continue;
    }
    double ticks = 0;
    for (size_t field = 11; field <= 14; ++field) {
      ticks += std::stod(fields[field]);
    }
    processes.push_back({std::stoi(number), std::stoi(fields[1]), std::stoi(fields[3]),
                         line.substr(name_start, name_end - name_start),
                         ticks / static_cast<double>(::sysconf(_SC_CLK_TCK))});
  }
  return processes;
}

}  // namespace

std::vector<Process> descendants() {
  const std::vector<Process> all = all_processes();
  std::vector<Process> found{{.id = ::getpid()}};
  for (size_t next = 0; next < found.size(); ++next) {
    std::ranges::copy_if(
        all, std::back_inserter(found),
        [parent = found[next].id](const Process& process) { return process.parent == parent; });
  }
  found.erase(found.begin());
  return found;
}

int64_t private_bytes(pid_t process) {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> mapped >> resident >> shared;
  return (resident - shared) * ::sysconf(_SC_PAGESIZE);
}

void kill_descendants() {
  for (pid_t reaped = 0; (reaped = ::waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped == 0) {
      for (const Process& process : descendants()) {
        ::kill(process.id, SIGKILL);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

void kill_session(pid_t session) {
  for (const Process& process : all_processes()) {
    if (process.session == session) {
      ::kill(process.id, SIGKILL);
    }
  }
}

}  // namespace packrun::keeper
