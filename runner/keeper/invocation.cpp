#include "runner/keeper/invocation.h"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <sstream>
#include <system_error>
#include <utility>

#include "runner/job/command_line.h"
#include "runner/job/setting_views.h"
#include "runner/support/environment.h"

namespace packrun::keeper {
namespace {

// Below those that the kernel hands out, and below torchrun's own default.
constexpr int kFirstPort = 20000;
constexpr int kPorts = 9000;

template <typename Address>
FileDescriptor bound_socket(int family, const Address& address) {
  FileDescriptor socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const bool is_bound =
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  return is_bound ? std::move(socket) : FileDescriptor();
}

/// Copying this process's page tables, as fork() does, would cost as much as a short command.
pid_t spawn_command(const char* program, char** words, char** variables, const char* folder,
                    int output) {
  sigset_t no_signals;
  sigemptyset(&no_signals);
  volatile int error = 0;
  // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions):
  // posix_spawn() can ask for no signal on the parent's death. The child makes only system calls.
  const pid_t child = ::vfork();
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::setpgid(0, 0);
    ::dup2(output, STDOUT_FILENO);
    ::dup2(output, STDERR_FILENO);
    ::pthread_sigmask(SIG_SETMASK, &no_signals, nullptr);
    if (::chdir(folder) == 0) {
      ::execve(program, words, variables);
    }
    error = errno;
    ::_exit(1);
  }
  // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
  if (child > 0 && error != 0) {
    ::waitpid(child, nullptr, 0);
    errno = error;
    return -1;
  }
  return child;
}

}  // namespace

std::string visible_devices_for(const std::vector<int>& gpus) {
  std::vector<std::string> names;
  std::istringstream list(gpus.empty() ? "" : text_variable("CUDA_VISIBLE_DEVICES"));
  for (std::string name; std::getline(list >> std::ws, name, ',');) {
    names.push_back(name);
  }
  std::string text;
  for (const int gpu : gpus) {
    text += (text.empty() ? "" : ",") +
            (gpu < std::ssize(names) ? names[static_cast<size_t>(gpu)] : std::to_string(gpu));
  }
  return text;
}

std::string find_program(const std::string& name, const std::string& search_path,
                         const std::filesystem::path& folder) {
  std::istringstream list(name.find('/') != std::string::npos ? "." : search_path);
  for (std::string entry; std::getline(list, entry, ':');) {
    const std::filesystem::path file = folder / entry / name;
    if (std::error_code ignored;
        ::access(file.c_str(), X_OK) == 0 && is_regular_file(file, ignored)) {
      return file;
    }
  }
  return "";
}

Invoker::Invoker(RunDirectory directory) : directory_(std::move(directory)) {
  // With these, a library would take the command for one of packrun's ranks.
  Variables variables =
      variables_without({"OMPI_", "OPAL_", "ORTE_", "PMI_", "PMIX_", "PRTE_", "SLURM_NTASKS",
                         "SLURM_NPROCS", "SLURM_PROCID", "SLURM_LOCALID"});
  variables.erase("RANK");
  variables.try_emplace("PYTHONUNBUFFERED", "1");
  std::string& modules = variables["PYTHONPATH"];
  modules +=
      (modules.empty() ? "" : ":") + (installation_prefix() / "share/packrun/python").string();
  claim_port();
  // torchrun takes its options from those that start with PET_.
  variables["MASTER_ADDR"] = variables["PET_MASTER_ADDR"] = "127.0.0.1";
  variables["MASTER_PORT"] = variables["PET_MASTER_PORT"] = port_;
  for (const auto& [name, value] : variables) {
    inherited_[name] = name + '=' + value;
  }
}

/// The port stays free for the command. Keepers keep it from each other by holding a name that is
/// no file, and goes with its process.
void Invoker::claim_port() {
  for (int tries = 0; tries < kPorts && !port_claim_.is_open(); ++tries) {
    const int port = kFirstPort + (::getpid() + tries) % kPorts;
    port_ = std::to_string(port);
    sockaddr_un name{.sun_family = AF_UNIX};
    ("packrun-port-" + port_).copy(&name.sun_path[1], sizeof name.sun_path - 1);
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(static_cast<uint16_t>(port)),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (FileDescriptor claim = bound_socket(AF_UNIX, name);
        claim.is_open() && bound_socket(AF_INET, address).is_open()) {
      port_claim_ = std::move(claim);
    }
  }
}

pid_t Invoker::start(const StartJob& order, const FileDescriptor& output) {
  const Job& job = order.job;
  const CommandStart& command = order.command;
  StartValues values{{"dir", directory_.job_folder(job.id)}, {"port", port_}};
  if (const std::string parent = parent_id(job.settings); !parent.empty()) {
    values["parent.dir"] = directory_.job_folder(parent);
    values["parent.weights"] = directory_.weights(parent);
  }
  const DeviceRequest request(job.settings);
  Variables own{{"PACKRUN_JOB_DIR", values["dir"]},
                {"PACKRUN_JOB_ID", job.id},
                {"PACKRUN_METRICS", directory_.job_metrics(job.id)},
                {"PACKRUN_SEED", word_of(job.settings.at("seed"))},
                {"PWD", command.folder}};
  if (!command.mps_folder.empty()) {
    own["CUDA_MPS_PIPE_DIRECTORY"] = command.mps_folder;
    own["CUDA_VISIBLE_DEVICES"] = "0";  // as the server numbers its one GPU
  } else {
    own["CUDA_VISIBLE_DEVICES"] = visible_devices_for(order.all_gpus());
  }
  if (request.threads > 1 || !inherited_.contains("OMP_NUM_THREADS")) {
    own["OMP_NUM_THREADS"] = std::to_string(request.threads);
  }
  if (request.gpus > 0) {
    own["PET_NPROC_PER_NODE"] = std::to_string(request.gpus);
  }
  for (const auto& [name, value] : job.settings.flatten("env.")) {
    own[name] = fill_in(value.as<std::string>(), job, values).at(0);
  }

  std::vector<std::string> words = filled_words("command", job, values);
  const std::string name = words.empty() ? "" : words.front();
  const std::string search_path = own.contains("PATH") ? own["PATH"] : text_variable("PATH");
  std::string& program = programs_[name + ':' + search_path];
  if (program.empty()) {
    program = find_program(name, search_path, command.folder);
  }
  std::vector<char*> word_list;
  word_list.reserve(words.size() + 1);
  for (std::string& word : words) {
    word_list.push_back(word.data());
  }
  word_list.push_back(nullptr);
  std::vector<char*> variable_list;
  for (auto& [variable, assignment] : inherited_) {
    if (!own.contains(variable)) {
      variable_list.push_back(assignment.data());
    }
  }
  for (auto& [variable, value] : own) {
    variable_list.push_back(value.insert(0, variable + '=').data());
  }
  variable_list.push_back(nullptr);
  const pid_t child = spawn_command(program.c_str(), word_list.data(), variable_list.data(),
                                    command.folder.c_str(), output.get());
  if (child < 0) {
    throw_errno(
        fmt::format("cannot start `{}`{}", name, errno == ENOEXEC ? ", which has no #! line" : ""));
  }
  return child;
}

}  // namespace packrun::keeper
