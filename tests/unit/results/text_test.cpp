#include "runner/support/text/spelling.h"

#include <doctest/doctest.h>

#include "runner/support/text/printable.h"

namespace packrun {

TEST_CASE("natural order is by the value of each run of digits, and is total") {
  const std::vector<std::string> ordered{
      "", "2", "10", "99999999999999999999999", "a", "a02", "a2", "a2b1", "a10", "é"};
  for (size_t i = 0; i < ordered.size(); ++i) {
    for (size_t j = 0; j < ordered.size(); ++j) {
      CHECK_MESSAGE(natural_less(ordered[i], ordered[j]) == (i < j), ordered[i], " ", ordered[j]);
    }
  }
}

TEST_CASE("only a near word is suggested") {
  const std::vector<std::string> words{"seed", "steps", "epochs"};
  CHECK(nearest_word("epoch", words) == "epochs");
  CHECK(nearest_word("Stpes", words) == "steps");
  CHECK_FALSE(nearest_word("momentum", words).has_value());
}

TEST_CASE("ill-formed UTF-8 is repaired byte by byte") {
  CHECK(repaired_text("aé漢🙂") == "aé漢🙂");
  // Cut short, overlong, a surrogate, and past U+10FFFF.
  for (const std::string bad : {"\xe6\xbc", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    std::string expected;
    for (size_t count = 0; count < bad.size(); ++count) {
      expected += "\ufffd";
    }
    CHECK(repaired_text(bad) == expected);
  }
}

TEST_CASE("printable text cannot control a terminal") {
  CHECK(printable("a\x1b[2J\n\u009b\u2028é") == R"(a\x1b[2J\n\x9b\u2028é)");
  CHECK(display_width("e\u0301漢a") == 4);
}

}  // namespace packrun
