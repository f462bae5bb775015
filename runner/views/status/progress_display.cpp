#include "runner/views/status/progress_display.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "runner/support/text/error_groups.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/terminal.h"
#include "runner/support/text/units.h"

namespace packrun::views {
namespace {

constexpr double kLongestSilenceSeconds = 10;
// A log of a larger run gets a line now and then, instead of one for each job.
constexpr size_t kMostListedJobs = 1000;
constexpr size_t kMostJobBars = 8;
constexpr int kBarWidth = 20;

std::string bar(double fraction) {
  const auto filled = static_cast<size_t>(std::clamp(fraction, 0.0, 1.0) * kBarWidth);
  return fmt::format("[{:<{}}] {:3}%", std::string(filled, '#'), kBarWidth,
                     static_cast<int>(fraction * 100));
}

std::string headline_metrics(const Metrics& metrics) {
  for (const char* split : {"test_", "val_", "train_", ""}) {
    std::string text;
    for (const auto& [name, value] : metrics) {
      text += name.starts_with(split) ? fmt::format("  {}={:.4g}", name, value) : "";
    }
    if (!text.empty()) {
      return text;
    }
  }
  return "";
}

}  // namespace

ProgressDisplay::ProgressDisplay(const Workload& workload, RunStore& store)
    : LiveStatus(workload, store),
      manifest_jobs_(workload.manifest_jobs),
      is_terminal_(redrawable_rows(STDERR_FILENO).has_value()) {
  // Finished jobs too, so that a job has the same label in every launch.
  for (const record::JobRecord* each : store.record().shown_jobs()) {
    labels_.add(each->job);
  }
}

ProgressDisplay::~ProgressDisplay() {
  erase_bars();
}

void ProgressDisplay::on_added(JobIndex job) {
  LiveStatus::on_added(job);
  if (job >= manifest_jobs_) {
    labels_.add(record_of(job).job);
  }
}

void ProgressDisplay::on_note(JobIndex job, const std::string& note) {
  if (note_causes_.insert(cause_of(note)).second) {
    print_line(fmt::format("note: {}: {}", labels_(record_of(job).job), note));
  }
}

void ProgressDisplay::on_ended(JobIndex job, const JobOutcome& outcome) {
  LiveStatus::on_ended(job, outcome);
  const bool has_failed = outcome.state == JobState::failed;
  if (has_failed ? !error_causes_.insert(cause_of(outcome.error)).second
                 : is_terminal_ || jobs() > kMostListedJobs) {
    return;
  }
  const std::string details =
      outcome.error.empty() ? headline_metrics(outcome.metrics) : ": " + outcome.error;
  print_line(fmt::format("[{}/{}] {} {} ({}){}", ended(), jobs(), name_of(outcome.state),
                         labels_(record_of(job).job), format_duration(outcome.seconds), details));
}

void ProgressDisplay::on_tick() {
  LiveStatus::on_tick();
  if (is_terminal_) {
    draw_bars();
  } else if (elapsed() - last_line_ >= kLongestSilenceSeconds) {
    print_line(fmt::format("{}%: {}", static_cast<int>(fraction_done() * 100), overall()));
  }
}

std::string ProgressDisplay::overall() const {
  const size_t failed = count(JobState::failed);
  return fmt::format("{}/{} jobs{}, {} running, {}{}", ended(), jobs(),
                     failed > 0 ? fmt::format(" ({} failed)", failed) : "", running().size(),
                     format_duration(elapsed()),
                     seconds_left() ? ", about " + format_duration(*seconds_left()) + " left" : "");
}

double ProgressDisplay::fraction_done() const {
  auto done = static_cast<double>(ended());
  for (const auto& entry : running()) {
    done += entry.second.fraction;
  }
  return done / static_cast<double>(jobs());
}

void ProgressDisplay::print_line(const std::string& line) {
  erase_bars();
  std::cerr << printable_lines(line);
  last_line_ = elapsed();
}

void ProgressDisplay::draw_bars() {
  const size_t rows = redrawable_rows(STDERR_FILENO).value_or(0);
  std::vector<std::string> lines{fmt::format("{} {}", bar(fraction_done()), overall())};
  for (const auto& [job, reached] : running()) {
    if (lines.size() > kMostJobBars || lines.size() + 2 > rows) {
      break;
    }
    lines.push_back(fmt::format("  {} {}", bar(reached.fraction), labels_(record_of(job).job)));
  }
  std::string frame = bar_lines_ > 0 ? fmt::format("\x1b[{}A", bar_lines_) : "";
  frame += "\r\x1b[?7l";  // a line that wrapped could not be counted, and so not erased
  for (const std::string& line : lines) {
    frame += "\x1b[2K" + printable(line) + '\n';
  }
  std::cerr << frame + "\x1b[?7h\x1b[J";
  bar_lines_ = static_cast<int>(lines.size());
}

void ProgressDisplay::erase_bars() {
  if (bar_lines_ > 0) {
    std::cerr << fmt::format("\x1b[{}A\r\x1b[J", std::exchange(bar_lines_, 0));
  }
}

}  // namespace packrun::views
