#include "formats/text/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <unordered_map>

#include "formats/text/unicode.h"
#include "formats/utf8.h"

namespace packrun::formats {
namespace {

/// An accent, a hamza, a kana's voicing mark, or a Korean syllable's vowel or ending.
bool is_part_of_letter(char32_t code) {
  return (code >= 0x300 && code <= 0x36F) || (code >= 0x653 && code <= 0x655) || code == 0x3099 ||
         code == 0x309A || (code >= 0x1161 && code <= 0x11FF);
}

/// Whether `whole` may be the letter that `parts` spells. Knowing would take Unicode's tables.
bool may_compose(std::u32string_view parts, char32_t whole) {
  const char32_t base = parts.front();
  const bool is_cyrillic = base >= 0x400 && base <= 0x4FF;
  if (base >= 0x1100 && base <= 0x11FF) {
    return whole >= 0xAC00 && whole <= 0xD7A3;
  }
  if (base >= 0x3040) {
    // A voiced kana follows its plain one, but for those of the v row.
    return (whole > base && whole - base <= 2) || whole == 0x3094 ||
           (whole >= 0x30F4 && whole <= 0x30FA);
  }
  return whole >= 0x80 && whole != base &&
         (!is_cyrillic || whole == base + 1 || whole >= 0x450 || whole < 0x410);
}

std::u32string_view take_letter(std::u32string_view& text) {
  const auto* end = std::find_if_not(text.begin() + 1, text.end(), is_part_of_letter);
  const std::u32string_view letter(text.begin(), end);
  text.remove_prefix(letter.size());
  return letter;
}

/// Whether they differ only in letters that one has in parts, and the other in fewer.
bool may_be_two_forms(std::u32string_view one, std::u32string_view other) {
  const bool differ = one != other;
  while (!one.empty() && !other.empty()) {
    const std::u32string_view first = take_letter(one);
    const std::u32string_view second = take_letter(other);
    const auto [fewer, more] = std::minmax(
        {first, second}, [](auto left, auto right) { return left.size() < right.size(); });
    if (first != second && (first.size() == second.size() || !may_compose(more, fewer.front()))) {
      return false;
    }
  }
  return differ && one.empty() && other.empty();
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
      codes.push_back(code);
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
  static const locale_t unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::u32string codes = canonical_codes(text);
  for (char32_t& code : codes) {
    code = unicode != nullptr ? ::towlower_l(code, unicode) : std::towlower(code);
  }
  return text_of_codes(codes);
}

int64_t number_of_group(std::string_view name, bool ignore_case) {
  return static_cast<int64_t>(
      std::hash<std::string>()(ignore_case ? caseless_spelling(name) : canonical_spelling(name)));
}

void refuse_two_forms(const std::vector<std::string>& names) {
  std::vector<std::u32string> codes(names.size());
  std::ranges::transform(names, codes.begin(), canonical_codes);
  for (size_t one = 0; one < names.size(); ++one) {
    if (std::ranges::none_of(codes[one], is_part_of_letter)) {
      continue;
    }
    for (size_t other = 0; other < names.size(); ++other) {
      if (may_be_two_forms(codes[one], codes[other])) {
        throw FormatError(fmt::format(
            "{} has letters stored in parts, as macOS stores them, and may be the same as {}: save "
            "all in one Unicode form, as unicodedata.normalize(\"NFC\", text) does in Python",
            quoted_text(names[one]), quoted_text(names[other])));
      }
    }
  }
}

JoinedNames join_spellings(const std::vector<std::string>& names, std::optional<bool> ignore_case) {
  refuse_two_forms(names);
  JoinedNames joined;
  std::unordered_map<std::string, std::string_view> by_canonical;
  std::vector<const std::string_view*> shortest_of;
  for (const std::string& name : names) {
    std::string_view& best = by_canonical.emplace(canonical_spelling(name), name).first->second;
    if (name.size() < best.size()) {
      best = name;
    }
    shortest_of.push_back(&best);
  }
  std::unordered_map<std::string, std::string_view> by_caseless;
  for (const std::string& name : names) {
    const std::string_view shortest = *shortest_of[joined.names.size()];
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
