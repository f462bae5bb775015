#include "runner/protocol/job_output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <iostream>
#include <mutex>
#include <optional>
#include <utility>

namespace packrun {
namespace {

constexpr size_t kIdBytes = 16;
constexpr std::string_view kSeparator = "| ";

thread_local std::string_view printing_job;

/// Takes all that the process prints. A worker's two descriptors are one pipe, so it needs one.
class Tagger final : public std::streambuf {
 public:
  void print(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    std::string tagged;
    if (!text.empty() && unfinished_line_of_ && *unfinished_line_of_ != printing_job) {
      tagged += '\n';
      unfinished_line_of_.reset();
    }
    while (!text.empty()) {
      if (!unfinished_line_of_ && !printing_job.empty()) {
        tagged.append(printing_job).append(kSeparator);
      }
      tagged += take_line(text);
      unfinished_line_of_ =
          tagged.ends_with('\n') ? std::nullopt : std::optional<std::string>(printing_job);
    }
    for (std::string_view rest = tagged; !rest.empty();) {
      const ssize_t written = ::write(STDERR_FILENO, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) {
        return;
      }
      rest.remove_prefix(static_cast<size_t>(std::max<ssize_t>(written, 0)));
    }
  }

 protected:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    print({text, static_cast<size_t>(size)});
    return size;
  }

  int_type overflow(int_type character) override {
    if (character != traits_type::eof()) {
      print(std::string(1, traits_type::to_char_type(character)));
    }
    return traits_type::not_eof(character);
  }

 private:
  std::mutex mutex_;
  std::optional<std::string> unfinished_line_of_;
};

void replace_stream(std::FILE*& stream, Tagger& tagger) {
  cookie_io_functions_t functions{};
  functions.write = [](void* cookie, const char* text, size_t size) {
    static_cast<Tagger*>(cookie)->print({text, size});
    return static_cast<ssize_t>(size);
  };
  if (std::FILE* replacement = ::fopencookie(&tagger, "w", functions)) {
    std::fflush(stream);
    std::setvbuf(replacement, nullptr, _IONBF, 0);
    replacement->_fileno = ::fileno(stream);  // for code that writes to fileno(stdout)
    stream = replacement;
  }
}

}  // namespace

void tag_job_output() {
  static auto* const tagger = new Tagger;  // never destroyed: threads may print until the end
  replace_stream(stdout, *tagger);
  replace_stream(stderr, *tagger);
  for (std::ostream* stream : {&std::cout, &std::cerr, &std::clog}) {
    stream->rdbuf(tagger);
  }
}

PrintingAs::PrintingAs(const std::string& job_id) : outer_(std::exchange(printing_job, job_id)) {}

PrintingAs::~PrintingAs() {
  printing_job = outer_;
}

OutputLine split_job_tag(std::string_view line) {
  if (line.find_first_not_of("0123456789abcdef") != kIdBytes ||
      !line.substr(kIdBytes).starts_with(kSeparator)) {
    return {{}, line};
  }
  return {line.substr(0, kIdBytes), line.substr(kIdBytes + kSeparator.size())};
}

std::string without_job_tags(std::string_view lines) {
  std::string text;
  while (!lines.empty()) {
    text += split_job_tag(take_line(lines)).text;
  }
  return text;
}

std::string last_words(std::string_view output) {
  constexpr size_t kMostBytes = 600;
  constexpr int kMostLines = 3;
  // Python reports a crash from the innermost call outwards.
  constexpr std::string_view kPythonStack = "(most recent call first):\n";
  if (const size_t stack = output.rfind(kPythonStack);
      stack != std::string_view::npos &&
      output.substr(stack + kPythonStack.size()).starts_with("  File")) {
    output.remove_prefix(stack + kPythonStack.size());
    size_t end = 0;
    for (int line = 0; line < kMostLines && output.substr(end).starts_with("  File"); ++line) {
      end = std::min(output.find('\n', end), output.size() - 1) + 1;
    }
    output = output.substr(0, end);
  }
  output = output.substr(0, output.find_last_not_of(" \r\n") + 1);
  size_t start = output.size();
  int lines = 0;
  while (start > 0 && output.size() - start < kMostBytes &&
         (output[start - 1] != '\n' || ++lines < kMostLines)) {
    --start;
  }
  return std::string(output.substr(start));
}

std::string_view take_line(std::string_view& lines) {
  const std::string_view line = lines.substr(0, std::min(lines.find('\n'), lines.size()) + 1);
  lines.remove_prefix(line.size());
  return line;
}

}  // namespace packrun
