#include "runner/search/sampler_process.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "runner/protocol/channel.h"
#include "runner/support/errors.h"
#include "runner/support/python.h"

namespace packrun {
namespace {

Variables sampler_environment() {
  Variables variables = variables_without({});
  // A sum's rounding depends on the number of threads, and a sample on that.
  for (const char* name : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"}) {
    variables[name] = "1";
  }
  variables["CUDA_VISIBLE_DEVICES"] = "";
  return variables;
}

std::string last_line_of(std::string text) {
  text.erase(text.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

SamplerProcess::SamplerProcess() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("cannot make a socket for the sampler");
  }
  socket_ = FileDescriptor(ends[0]);
  const FileDescriptor theirs(ends[1]);
  // It ends when its socket closes, so it need not hear the signals that stop a run.
  child_.emplace(Subprocess::Options{.command = python_command("packrun._sampler"),
                                     .environment = sampler_environment(),
                                     .descriptors = {output_.get(), output_.get(), theirs.get()},
                                     .searches_path = true,
                                     .has_own_group = true,
                                     .blocked_signals = stop_signal_set()});
}

std::vector<std::string> SamplerProcess::exchange() {
  if (!outgoing_.empty()) {
    const ssize_t sent =
        ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    outgoing_.erase(0, sent > 0 ? static_cast<size_t>(sent) : 0);
  }
  std::array<char, 4096> buffer{};
  const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
    const std::string ending = child_.value().stop().description;
    const std::string words = last_line_of(read_file(path_of(output_)));
    throw SetupError(words.empty() ? "it " + ending : words);
  }
  incoming_.append(buffer.data(), count > 0 ? static_cast<size_t>(count) : 0);
  std::vector<std::string> lines;
  for (size_t end = 0; (end = incoming_.find('\n')) != std::string::npos;) {
    lines.push_back(incoming_.substr(0, end));
    incoming_.erase(0, end + 1);
  }
  return lines;
}

}  // namespace packrun
