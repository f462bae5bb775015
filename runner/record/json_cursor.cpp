#include "runner/record/json_cursor.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace packrun::record {

char JsonCursor::peek() {
  while (rest_.starts_with(' ') || rest_.starts_with('\t')) {
    rest_.remove_prefix(1);
  }
  return rest_.empty() ? '\0' : rest_.front();
}

bool JsonCursor::take(std::string_view word) {
  const bool is_next = peek() == word.front() && rest_.starts_with(word);
  rest_.remove_prefix(is_next ? word.size() : 0);
  return is_next;
}

std::string_view JsonCursor::text(std::string& unescaped) {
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

std::variant<int64_t, double> JsonCursor::number() {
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

void JsonCursor::skip() {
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

void JsonCursor::fail(std::string_view expected) const {
  throw std::invalid_argument("expected " + std::string(expected) + ", " +
                              std::to_string(rest_.size()) + " bytes before its end");
}

bool JsonCursor::take(char mark) {
  return take({&mark, 1});
}

void JsonCursor::expect(char mark) {
  if (!take(mark)) {
    fail({&mark, 1});
  }
}

}  // namespace packrun::record
