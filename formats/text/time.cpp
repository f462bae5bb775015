#include "formats/text/time.h"

#include <algorithm>
#include <charconv>
#include <chrono>

namespace packrun::formats {
namespace {

class TimeReader {
 public:
  explicit TimeReader(std::string_view text) : rest_(text) {}

  std::optional<double> read() {
    double seconds = read_date();
    if (accept("T") || accept(" ")) {
      seconds += read_clock();
      accept(" ");
      seconds -= read_zone();
    }
    return is_sound_ && rest_.empty() ? std::optional(seconds) : std::nullopt;
  }

 private:
  size_t count_digits() const {
    return std::min(rest_.find_first_not_of("0123456789"), rest_.size());
  }

  bool accept(std::string_view mark) {
    const bool is_there = rest_.starts_with(mark);
    rest_.remove_prefix(is_there ? mark.size() : 0);
    return is_there;
  }

  void require(bool holds) { is_sound_ = is_sound_ && holds; }

  unsigned read_digits(size_t least, size_t most) {
    const size_t count = std::min(count_digits(), most);
    require(count >= least);
    unsigned number = 0;
    std::from_chars(rest_.data(), rest_.data() + count, number);
    rest_.remove_prefix(count);
    return number;
  }

  double read_date() {
    unsigned year = 0;
    unsigned month = 0;
    unsigned day = 0;
    if (count_digits() == 4) {
      year = read_digits(4, 4);
      const std::string_view mark = rest_.substr(0, 1);
      require(accept("-") || accept("/") || accept("."));
      month = read_digits(1, 2);
      require(!rest_.empty() || mark != ".");  // 2024.03 is a number
      day = !rest_.empty() && accept(mark) ? read_digits(1, 2) : 1;
    } else {
      day = read_digits(1, 2);
      require(accept("."));
      month = read_digits(1, 2);
      require(accept("."));
      year = read_digits(4, 4);
    }
    const std::chrono::year_month_day date{std::chrono::year(static_cast<int>(year)),
                                           std::chrono::month(month), std::chrono::day(day)};
    require(date.ok());
    return std::chrono::duration<double>(std::chrono::sys_days(date).time_since_epoch()).count();
  }

  double read_clock() {
    const unsigned hours = read_digits(1, 2);
    require(accept(":"));
    const unsigned minutes = read_digits(2, 2);
    double seconds = 0;
    if (accept(":")) {
      require(count_digits() == 2);
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), seconds,
                                        std::chars_format::fixed)
                            .ptr;
      rest_.remove_prefix(end - rest_.data());
    }
    require(hours <= 24 && minutes < 60 && seconds < 61);
    return (hours * 60 + minutes) * 60 + seconds;
  }

  double read_zone() {
    const bool is_behind = accept("-");
    if (!is_behind && !accept("+")) {
      require(rest_.empty() || accept("Z") || accept("UTC"));
      return 0;
    }
    const unsigned hours = read_digits(2, 2);
    accept(":");
    return (hours * 60 + read_digits(0, 2)) * (is_behind ? -60.0 : 60.0);
  }

  std::string_view rest_;
  bool is_sound_ = true;
};

}  // namespace

std::optional<double> parse_time(std::string_view text) {
  return TimeReader(text).read();
}

}  // namespace packrun::formats
