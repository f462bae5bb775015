#include "runner/keeper/metrics_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "runner/protocol/job_output.h"
#include "runner/support/files.h"

namespace packrun::keeper {
namespace {

constexpr std::string_view kAttemptEnd = "\f\n";
constexpr size_t kLongestLine = size_t{1} << 20;
constexpr size_t kLongestMetricName = 200;
constexpr size_t kMostMetricNames = 1000;
constexpr int kDeepestNesting = 8;
constexpr double kLargestPlace = 1e15;
constexpr std::array kPlaces{"epoch", "step"};

/// Python writes NaN and Infinity bare, which JSON does not allow.
std::string with_quoted_specials(std::string_view line) {
  std::string text;
  for (bool is_in_string = false; !line.empty();) {
    size_t length = is_in_string && line.front() == '\\' ? 2 : 1;
    is_in_string = is_in_string != (line.front() == '"');
    const char* quote = "";
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity", "nan", "inf", "-inf"}) {
      if (!is_in_string && line.starts_with(word)) {
        length = word.size();
        quote = "\"";
      }
    }
    text.append(quote).append(line.substr(0, length)).append(quote);
    line.remove_prefix(std::min(length, line.size()));
  }
  return text;
}

std::optional<double> logged_number(const nlohmann::json& value) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    return !text.empty() && *end == '\0' && !std::isfinite(number) ? std::optional(number)
                                                                   : std::nullopt;
  }
  if (value.is_boolean()) {
    return value.get<bool>() ? 1.0 : 0.0;
  }
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

void add_numbers(const nlohmann::json& object, const std::string& prefix, int depth, Metrics& row,
                 std::string& fault) {
  for (const auto& [key, value] : object.items()) {
    const std::string name = prefix + key;
    const std::optional<double> number = logged_number(value);
    const bool is_place = name == "step" || name == "epoch";
    if (name.empty() || name == "." || name.size() > kLongestMetricName ||
        name.find('\0') != std::string::npos) {
      fault = fmt::format("a name must be text of up to {} bytes", kLongestMetricName);
    } else if (value.is_object() && depth < kDeepestNesting) {
      add_numbers(value, name + '_', depth + 1, row, fault);
    } else if (number && (!is_place || std::abs(*number) <= kLargestPlace)) {
      row[name] = *number;
    } else if (!value.is_null()) {
      fault = fmt::format("`{}` is not a {}, and is left out", name, is_place ? "count" : "number");
    }
  }
}

bool has_place(const Metrics& row) {
  return row.contains("step") || row.contains("epoch");
}

/// By the places that both have.
bool is_at_or_after(const Metrics& row, const Metrics& start) {
  bool shares_place = false;
  for (const char* place : kPlaces) {
    if (row.contains(place) && start.contains(place)) {
      if (row.at(place) != start.at(place)) {
        return row.at(place) > start.at(place);
      }
      shares_place = true;
    }
  }
  return shares_place;
}

}  // namespace

MetricsFile::MetricsFile(std::filesystem::path file, const std::filesystem::path& earlier,
                         const std::filesystem::path& folder, OnFault on_fault)
    : file_(std::move(file)), on_fault_(std::move(on_fault)) {
  std::string text = exists(earlier) ? read_file(earlier) : "";
  if (exists(file_)) {
    text += read_file(file_);
    text.append(text.ends_with('\n') ? "" : "\n").append(kAttemptEnd);
    replace_file(earlier, text);
    remove(file_);
  }
  for (std::string_view rest = text; !rest.empty();) {
    if (const std::string_view line = take_line(rest); line == kAttemptEnd) {
      earlier_rows_ = rows_.size();
    } else {
      add_line(line, /*reports=*/false);
    }
  }
  if (!text.empty() && std::ranges::none_of(rows_, has_place)) {
    earlier_rows_ = 0;
    if (is_empty(folder)) {
      rows_.clear();  // it has saved nothing to go on from
      replace_file(earlier, "");
    }
  }
}

void MetricsFile::read(bool has_ended) {
  const FileDescriptor file(::open(file_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (struct stat status{};
      file.is_open() && ::fstat(file.get(), &status) == 0 && status.st_size < offset_) {
    on_fault_(fmt::format("{}: it has become shorter; lines must be appended", file_.string()));
    offset_ = lines_ = 0;
    partial_line_.clear();
  }
  std::array<char, 1 << 16> buffer;
  for (size_t bytes = 0; file.is_open() && (has_ended || bytes < kLongestLine);) {
    const ssize_t count = ::pread(file.get(), buffer.data(), buffer.size(), offset_);
    if (count <= 0) {
      break;
    }
    offset_ += count;
    bytes += static_cast<size_t>(count);
    has_grown_ = true;
    for (std::string_view rest(buffer.data(), static_cast<size_t>(count)); !rest.empty();) {
      const std::string_view part = take_line(rest);
      partial_line_ += partial_line_.size() <= kLongestLine ? part : "";
      if (part.ends_with('\n')) {
        add_line(std::exchange(partial_line_, {}), /*reports=*/true);
      }
    }
  }
  if (has_ended) {
    add_line(std::exchange(partial_line_, {}), /*reports=*/true);
    release_earlier(nullptr);
  }
}

void MetricsFile::add_line(std::string_view line, bool reports) {
  lines_ += reports ? 1 : 0;
  if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) {
    return;
  }
  Metrics row;
  std::string fault;
  if (line.size() > kLongestLine) {
    fault = "the line is longer than 1 MiB, and is left out";
  } else if (const auto json = nlohmann::json::parse(with_quoted_specials(line), nullptr, false);
             json.is_object()) {
    add_numbers(json, "", 0, row, fault);
  } else {
    fault = "the line is not a JSON object such as {\"val_loss\": 0.5}, and is left out";
  }
  if (std::erase_if(row, [&](const auto& metric) {
        return !names_.contains(metric.first) &&
               (names_.size() == kMostMetricNames || !names_.insert(metric.first).second);
      }) > 0) {
    fault = fmt::format("a job may log {} names, and further ones are left out", kMostMetricNames);
  }
  if (reports && !fault.empty()) {
    on_fault_(fmt::format("{}:{}: {}", file_.string(), lines_, fault));
  }
  if (has_place(row)) {
    release_earlier(&row);
  }
  if (!row.empty()) {
    rows_.push_back(std::move(row));
  }
}

void MetricsFile::release_earlier(const Metrics* first_placed) {
  const auto end = rows_.begin() + static_cast<ptrdiff_t>(std::exchange(earlier_rows_, 0));
  const auto is_repeated = [&](const Metrics& row) {
    return first_placed != nullptr && is_at_or_after(row, *first_placed);
  };
  rows_.erase(std::find_if(rows_.begin(), end, is_repeated), end);
}

std::optional<HistoryPoint> MetricsFile::take() {
  if (rows_.empty() || earlier_rows_ > 0) {
    return std::nullopt;
  }
  Metrics row = std::move(rows_.front());
  rows_.pop_front();
  ++rows_taken_;
  if (const auto step = row.find("step"); step != row.end()) {
    step_ = static_cast<int64_t>(step->second);
  }
  if (const auto epoch = row.find("epoch"); epoch != row.end()) {
    epoch_ = static_cast<int64_t>(epoch->second);
  }
  return HistoryPoint{epoch_, step_.value_or(rows_taken_), std::move(row)};
}

bool MetricsFile::has_grown() {
  return std::exchange(has_grown_, false);
}

}  // namespace packrun::keeper
