#include "formats/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <unordered_map>

#include "formats/unicode.h"
#include "formats/unicode_table.h"
#include "formats/utf8.h"

namespace packrun::formats {
namespace {

using UnicodeRow = int32_t[3];

/// The last row that starts at or before `code`, or null.
const int32_t* row_before(std::span<const UnicodeRow> table, char32_t code) {
  const auto after = std::ranges::upper_bound(table, static_cast<int32_t>(code), {},
                                              [](const UnicodeRow& row) { return row[0]; });
  return after == table.begin() ? nullptr : *(after - 1);
}

/// Of the run that holds `code`, or 0.
int32_t run_value(std::span<const UnicodeRow> runs, char32_t code, int32_t step = 1) {
  const int32_t* run = row_before(runs, code);
  const auto number = static_cast<int32_t>(code);
  return run != nullptr && number <= run[1] && (number - run[0]) % step == 0 ? run[2] : 0;
}

int32_t combining_class(char32_t code) {
  return run_value(unicode_table::kCombiningClasses, code);
}

/// Korean syllables are numbered by their letters, and so are in no table.
bool append_hangul(char32_t code, std::u32string& codes) {
  constexpr char32_t kFirst = 0xAC00;
  constexpr char32_t kLast = 0xD7A3;
  constexpr char32_t kVowels = 21;
  constexpr char32_t kEndings = 28;
  if (code < kFirst || code > kLast) {
    return false;
  }
  const char32_t index = code - kFirst;
  codes.push_back(0x1100 + index / (kVowels * kEndings));
  codes.push_back(0x1161 + index / kEndings % kVowels);
  if (index % kEndings != 0) {
    codes.push_back(0x11A7 + index % kEndings);
  }
  return true;
}

/// Keeps `codes` in normal form D.
void append_decomposed(char32_t code, std::u32string& codes) {
  const int32_t* parts = row_before(unicode_table::kDecompositions, code);
  if (parts != nullptr && parts[0] == static_cast<int32_t>(code)) {
    append_decomposed(static_cast<char32_t>(parts[1]), codes);
    if (parts[2] != 0) {
      append_decomposed(static_cast<char32_t>(parts[2]), codes);
    }
  } else if (!append_hangul(code, codes)) {
    const int32_t own = combining_class(code);
    size_t place = codes.size();
    while (own != 0 && place > 0 && combining_class(codes[place - 1]) > own) {
      --place;
    }
    codes.insert(place, 1, code);
  }
}

std::u32string canonical_codes(std::string_view text) {
  constexpr std::u32string_view kSpaces =
      U" \t\r\n\u00A0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u202F"
      U"\u3000";
  constexpr std::u32string_view kInvisible = U"\u00AD\u200B\u200E\u200F\u2060\uFEFF";
  std::u32string codes;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (bytes == 0) {
      codes.push_back(static_cast<unsigned char>(text.front()));
    } else if (kSpaces.find(code) != std::u32string::npos) {
      codes.append(codes.empty() || codes.back() == ' ' ? 0 : 1, ' ');
    } else if (kInvisible.find(code) == std::u32string::npos) {
      append_decomposed(code, codes);
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  codes.resize(codes.find_last_not_of(' ') + 1);
  return codes;
}

std::string text_of_codes(const std::u32string& codes) {
  if (std::ranges::all_of(codes, [](char32_t code) { return code < 0x80; })) {
    return {codes.begin(), codes.end()};
  }
  const std::string_view bytes(reinterpret_cast<const char*>(codes.data()),
                               codes.size() * sizeof(char32_t));
  return std::string(to_utf8(bytes, "UCS-4LE").utf8.text());
}

}  // namespace

std::string canonical_spelling(std::string_view text) {
  return text_of_codes(canonical_codes(text));
}

std::string caseless_spelling(std::string_view text) {
  std::u32string codes = canonical_codes(text);
  for (char32_t& code : codes) {
    code += static_cast<char32_t>(run_value(unicode_table::kCapitals, code) +
                                  run_value(unicode_table::kAlternatingCapitals, code, 2));
  }
  return text_of_codes(codes);
}

JoinedNames join_spellings(const std::vector<std::string>& names, std::optional<bool> ignore_case) {
  JoinedNames joined;
  std::unordered_map<std::string, std::string_view> by_canonical;
  for (const std::string& name : names) {
    std::string_view& best = by_canonical.emplace(canonical_spelling(name), name).first->second;
    if (name.size() < best.size()) {
      best = name;
    }
  }
  std::unordered_map<std::string, std::string_view> by_caseless;
  for (const std::string& name : names) {
    const std::string_view shortest = by_canonical.at(canonical_spelling(name));
    const auto& [caseless, alike] = *by_caseless.emplace(caseless_spelling(name), shortest).first;
    if (!ignore_case && alike != shortest) {
      throw FormatError(fmt::format(
          "{} and {} differ only in case: set 'ignore_case' to true if they mean the same, or to "
          "false if they do not",
          quoted_text(alike), quoted_text(name)));
    }
    joined.names.emplace_back(ignore_case.value_or(false) ? std::string_view(caseless) : shortest);
    joined.has_joined = joined.has_joined || shortest != name;
  }
  return joined;
}

}  // namespace packrun::formats
