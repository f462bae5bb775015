#include "runner/slurm/watch.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <thread>
#include <utility>

#include "runner/support/errors.h"

namespace packrun::slurm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The controller serves a whole cluster, so it is asked ever less often.
constexpr Clock::duration kShortestPause = 500ms;
constexpr Clock::duration kLongestPause = 30s;
constexpr int kAgePerPause = 20;

class LogReader {
 public:
  explicit LogReader(std::filesystem::path file) : file_(std::move(file)) {}

  /// Opens the file afresh, which is what makes NFS look at it again.
  std::string news() {
    std::ifstream stream(file_, std::ios::binary);
    stream.seekg(offset_);
    std::string text(std::istreambuf_iterator<char>(stream), {});
    offset_ += std::ssize(text);
    return text;
  }

 private:
  std::filesystem::path file_;
  std::streamoff offset_ = 0;
};

}  // namespace

std::optional<JobStatus> watch(const JobId& job, const std::optional<std::filesystem::path>& log,
                               std::ostream& out) {
  LogReader reader(log.value_or(""));
  const Clock::time_point start = Clock::now();
  Clock::time_point next_question = start;
  std::string last_failure;
  while (true) {
    std::this_thread::sleep_for(kShortestPause);
    out << reader.news();
    const Clock::time_point now = Clock::now();
    if (now < next_question) {
      continue;
    }
    next_question = now + std::min((now - start) / kAgePerPause, kLongestPause);
    try {
      if (std::optional<JobStatus> status = status_of(job); !status || status->is_over()) {
        out << reader.news();
        return status;
      }
    } catch (const SetupError& error) {
      // Jobs go on while the controller restarts.
      if (std::exchange(last_failure, error.what()) != error.what()) {
        out << "warning: still waiting, but Slurm does not answer: " + last_failure + '\n';
      }
    }
  }
}

}  // namespace packrun::slurm
