#include "runner/cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <utility>

#include "runner/cli/messages.h"
#include "runner/record/live_progress.h"
#include "runner/support/text/error_groups.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/terminal.h"
#include "runner/views/status/status_note.h"

namespace packrun::cli {
namespace {

constexpr std::chrono::seconds kLongestSilence{10};
constexpr std::chrono::seconds kPublishingInterval{1};
constexpr int kNoteTimeDivisor = 50;  // the status note takes at most this share of a run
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
  for (const char* split : {"test_", "val_", "train_"}) {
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

record::LiveJob live_job(double fraction, const std::vector<HistoryPoint>& history) {
  // Validation may be rarer than epochs, but a long history is not searched each second.
  constexpr size_t kMostPoints = 100;
  for (const char* metric : {"val_accuracy", "val_loss", "train_loss"}) {
    for (size_t back = 1; back <= std::min(history.size(), kMostPoints); ++back) {
      const Metrics& metrics = history[history.size() - back].metrics;
      if (const auto found = metrics.find(metric); found != metrics.end()) {
        return {fraction, metric, found->second};
      }
    }
  }
  return {fraction};
}

}  // namespace

Progress::Progress(const Workload& workload, RunStore& store, RunDirectory directory)
    : jobs_(&workload.jobs),
      store_(&store),
      directory_(std::move(directory)),
      time_left_(workload.needs),
      is_terminal_(redrawable_rows(STDERR_FILENO).has_value()) {
  // Finished jobs too, so that a job has the same label in every launch.
  for (const record::JobRecord* each : store.record().shown_jobs()) {
    labels_.add(each->job);
  }
}

Progress::~Progress() {
  erase_bars();
}

void Progress::on_progress(JobIndex job, double fraction) {
  time_left_.on_progress(job, fraction, elapsed());
}

void Progress::on_returned(JobIndex job) {
  time_left_.on_returned(job);
}

void Progress::on_note(JobIndex job, const std::string& note) {
  if (note_causes_.insert(cause_of(note)).second) {
    print_line(fmt::format("note: {}: {}", label(job), note));
  }
}

void Progress::on_ended(JobIndex job, const JobOutcome& outcome) {
  time_left_.on_ended(job, is_finished(outcome.state), elapsed());
  ++counts_[outcome.state];
  ++ended_;
  const bool has_failed = outcome.state == JobState::failed;
  if (has_failed ? !error_causes_.insert(cause_of(outcome.error)).second
                 : is_terminal_ || jobs_->size() > kMostListedJobs) {
    return;
  }
  const std::string details =
      outcome.error.empty() ? headline_metrics(outcome.metrics) : ": " + outcome.error;
  print_line(fmt::format("[{}/{}] {} {} ({}){}", ended_, jobs_->size(), name_of(outcome.state),
                         label(job), format_duration(outcome.seconds), details));
}

void Progress::on_tick() {
  if (Clock::now() >= next_publishing_) {
    publish();
  }
  if (is_terminal_) {
    draw_bars();
  } else if (Clock::now() - last_line_ >= kLongestSilence) {
    print_line(fmt::format("{}%: {}", static_cast<int>(fraction_done() * 100), overall()));
  }
}

size_t Progress::count(JobState state) const {
  const auto found = counts_.find(state);
  return found == counts_.end() ? 0 : found->second;
}

const record::JobRecord& Progress::record_of(JobIndex job) const {
  return *store_->record().find((*jobs_)[job].id);
}

std::string Progress::label(JobIndex job) const {
  return labels_(record_of(job).job);
}

double Progress::elapsed() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

std::string Progress::overall() const {
  const size_t failed = count(JobState::failed);
  return fmt::format("{}/{} jobs{}, {} running, {}{}", ended_, jobs_->size(),
                     failed > 0 ? fmt::format(" ({} failed)", failed) : "",
                     time_left_.running().size(), format_duration(elapsed()),
                     seconds_left_ ? ", about " + format_duration(*seconds_left_) + " left" : "");
}

void Progress::publish() {
  seconds_left_ = time_left_.seconds(elapsed());
  record::LiveProgress progress{seconds_left_};
  for (const auto& [job, reached] : time_left_.running()) {
    if (const record::JobRecord& known = record_of(job); known.running) {
      progress.jobs[known.job.id] = live_job(reached.fraction, known.running->history);
    }
  }
  store_->publish(progress);
  const record::Record& record = store_->record();
  if (const Clock::time_point start = Clock::now();
      record.listed().size() >= views::kLeastJobsForNote && start >= next_note_) {
    store_->sync();  // a job that the note counts as done has been reported
    views::write_status_note(
        directory_, views::status_of(record, record::find_lock_holder(directory_.root), progress));
    next_note_ = start + (Clock::now() - start) * kNoteTimeDivisor;
  }
  next_publishing_ = Clock::now() + kPublishingInterval;
}

double Progress::fraction_done() const {
  auto done = static_cast<double>(ended_);
  for (const auto& entry : time_left_.running()) {
    done += entry.second.fraction;
  }
  return done / static_cast<double>(jobs_->size());
}

void Progress::print_line(const std::string& line) {
  erase_bars();
  std::istringstream parts(line);
  for (std::string part; std::getline(parts, part);) {
    std::cerr << printable(part) + '\n';
  }
  last_line_ = Clock::now();
}

void Progress::draw_bars() {
  const size_t rows = redrawable_rows(STDERR_FILENO).value_or(0);
  std::vector<std::string> lines{fmt::format("{} {}", bar(fraction_done()), overall())};
  for (const auto& [job, reached] : time_left_.running()) {
    if (lines.size() > kMostJobBars || lines.size() + 2 > rows) {
      break;
    }
    lines.push_back(fmt::format("  {} {}", bar(reached.fraction), label(job)));
  }
  std::string frame = bar_lines_ > 0 ? fmt::format("\x1b[{}A", bar_lines_) : "";
  frame += "\r\x1b[?7l";  // a line that wrapped could not be counted, and so not erased
  for (const std::string& line : lines) {
    frame += "\x1b[2K" + printable(line) + '\n';
  }
  std::cerr << frame + "\x1b[?7h\x1b[J";
  bar_lines_ = static_cast<int>(lines.size());
}

void Progress::erase_bars() {
  if (bar_lines_ > 0) {
    std::cerr << fmt::format("\x1b[{}A\r\x1b[J", std::exchange(bar_lines_, 0));
  }
}

}  // namespace packrun::cli
