// Reading JSON straight into its destination. A journal of 100,000 jobs has to be read in a
// fraction of a second, and building a tree for each of its records takes several.
#pragma once

#include <charconv>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

namespace packrun::record {

/// Each function passes over one value, and throws if the next one is of another type.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view json) : rest_(json) {}

  /// The first byte of the next value, or 0 at the end.
  char peek() {
    while (rest_.starts_with(' ') || rest_.starts_with('\t')) {
      rest_.remove_prefix(1);
    }
    return rest_.empty() ? '\0' : rest_.front();
  }

  /// Passes over `null`, `true` or `false` if it is next.
  bool take(std::string_view word) {
    const bool is_next = peek() == word.front() && rest_.starts_with(word);
    rest_.remove_prefix(is_next ? word.size() : 0);
    return is_next;
  }

  /// The view is of the JSON, or else of `unescaped`.
  std::string_view text(std::string& unescaped) {
    if (peek() != '"') {
      fail("text");
    }
    bool has_escapes = false;
    size_t end = 1;
    for (; end < rest_.size() && rest_[end] != '"'; ++end) {
      if (rest_[end] == '\\') {
        has_escapes = true;
        ++end;
      }
    }
    if (end >= rest_.size()) {
      fail("text with an end");
    }
    const std::string_view quoted = rest_.substr(0, end + 1);
    rest_.remove_prefix(quoted.size());
    if (!has_escapes) {
      return quoted.substr(1, end - 1);
    }
    nlohmann::json::parse(quoted.begin(), quoted.end()).get_to(unescaped);
    return unescaped;
  }

  std::variant<int64_t, double> number() {
    peek();
    const auto read = [this](auto& value) {
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
      const std::string_view after = rest_.substr(static_cast<size_t>(end - rest_.data()));
      if (error != std::errc() || after.starts_with('.') || after.starts_with('e') ||
          after.starts_with('E')) {
        return false;
      }
      rest_ = after;
      return true;
    };
    if (int64_t whole = 0; read(whole)) {
      return whole;
    }
    if (double real = 0; read(real)) {
      return real;
    }
    fail("a number");
  }

  /// `read_item()` must pass over the item.
  void items(const auto& read_item) { sequence('[', ']', read_item); }

  /// `read_value(key)` must pass over the value.
  void members(const auto& read_value) {
    std::string unescaped;
    sequence('{', '}', [&] {
      const std::string_view key = text(unescaped);
      expect(':');
      read_value(key);
    });
  }

  void skip() {
    if (peek() == '{') {
      members([this](std::string_view /*key*/) { skip(); });
    } else if (peek() == '[') {
      items([this] { skip(); });
    } else if (std::string unescaped; peek() == '"') {
      text(unescaped);
    } else if (!take("null") && !take("true") && !take("false")) {
      number();
    }
  }

  [[noreturn]] void fail(std::string_view expected) const {
    throw std::invalid_argument("expected " + std::string(expected) + ", " +
                                std::to_string(rest_.size()) + " bytes before its end");
  }

 private:
  static constexpr int kMostDepth = 200;

  bool take(char mark) { return take({&mark, 1}); }

  void expect(char mark) {
    if (!take(mark)) {
      fail({&mark, 1});
    }
  }

  void sequence(char opening, char closing, const auto& read_next) {
    expect(opening);
    if (++depth_ > kMostDepth) {
      fail("less nesting");
    }
    if (!take(closing)) {
      do {
        read_next();
      } while (take(','));
      expect(closing);
    }
    --depth_;
  }

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace packrun::record
