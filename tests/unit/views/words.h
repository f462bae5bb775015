#pragma once

#include <doctest/doctest.h>

#include <sstream>
#include <string>

namespace packrun::test {

/// The text with single spaces, so that a check does not depend on where lines wrap.
inline doctest::String words(const std::string& text) {
  std::string joined;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) {
    joined += word + ' ';
  }
  return joined.c_str();
}

}  // namespace packrun::test
