// Telling apart what the jobs of one worker print. Each of a job's lines starts with "ID| ".
#pragma once

#include <string>
#include <string_view>

namespace packrun {

/// From now on, stdout, stderr and the C++ streams are unbuffered, and tag what a thread prints
/// inside a PrintingAs. Bytes written straight to the descriptors get no tag.
void tag_job_output();

/// While it lives, what this thread prints is that job's. `job_id` must outlive it.
class PrintingAs {
 public:
  explicit PrintingAs(const std::string& job_id);
  PrintingAs(const PrintingAs&) = delete;
  PrintingAs& operator=(const PrintingAs&) = delete;
  ~PrintingAs();

 private:
  std::string_view outer_;
};

struct OutputLine {
  std::string_view job_id;  ///< empty if the line has no tag
  std::string_view text;
};

OutputLine split_job_tag(std::string_view line);

std::string without_job_tags(std::string_view lines);

/// The last few lines of some output, which usually say why a process ended.
std::string last_words(std::string_view output);

/// Removes the first line from `lines`, and returns it with its line feed, if it has one.
std::string_view take_line(std::string_view& lines);

}  // namespace packrun
