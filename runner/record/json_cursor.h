// Reading JSON straight into its destination. A journal of 100,000 jobs has to be read in a
// fraction of a second, and building a tree for each of its records takes several.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

namespace packrun::record {

/// Each function passes over one value, and throws if the next one is of another type.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view json) : rest_(json) {}

  /// The first byte of the next value, or 0 at the end.
  char peek();

  /// Passes over `null`, `true` or `false` if it is next.
  bool take(std::string_view word);

  /// The view is of the JSON, or else of `unescaped`.
  std::string_view text(std::string& unescaped);

  std::variant<int64_t, double> number();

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

  void skip();

  [[noreturn]] void fail(std::string_view expected) const;

 private:
  static constexpr int kMostDepth = 200;

  bool take(char mark);
  void expect(char mark);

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
