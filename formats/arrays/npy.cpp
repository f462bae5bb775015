#include "formats/arrays/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "formats/archive/inflate.h"
#include "formats/content.h"
#include "formats/listing.h"

namespace packrun::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNpyHeaderBytes = size_t{128} << 10U;

constexpr TypeNames<12> kTypeCodes{{
    {"b1", ElementType::boolean},
    {"u1", ElementType::uint8},
    {"u2", ElementType::uint16},
    {"u4", ElementType::uint32},
    {"u8", ElementType::uint64},
    {"i1", ElementType::int8},
    {"i2", ElementType::int16},
    {"i4", ElementType::int32},
    {"i8", ElementType::int64},
    {"f2", ElementType::float16},
    {"f4", ElementType::float32},
    {"f8", ElementType::float64},
}};

/// Reads the value of one key in a header such as
/// {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), }
class HeaderValue {
 public:
  HeaderValue(std::string_view header, std::string_view key) : key_(key) {
    const size_t start =
        std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
    require(start != std::string_view::npos);
    rest_ = header.substr(start + key.size() + 2);
    require(accept(":"));
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  std::string_view text() {
    require(accept("'") || accept("\""));
    return rest_.substr(0, rest_.find_first_of("'\""));
  }

  bool boolean() {
    const bool value = accept("True");
    require(value || accept("False"));
    return value;
  }

  std::vector<int64_t> tuple() {
    require(accept("("));
    std::vector<int64_t> items;
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), items.emplace_back());
      require(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers
      require(accept(",") || rest_.starts_with(')'));
    }
    return items;
  }

 private:
  void require(bool holds) const {
    if (!holds) {
      throw FormatError(fmt::format("its header is damaged: it has no valid '{}'", key_));
    }
  }

  std::string_view key_;
  std::string_view rest_;
};

/// An array with only its type and byte order set.
StoredArray read_type(HeaderValue description) {
  if (description.accept("[")) {
    throw FormatError(
        "it is a structured array. Save a plain one: array['FIELD'], or "
        "numpy.lib.recfunctions.structured_to_unstructured(array)");
  }
  const std::string_view text = description.text();
  const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
  const bool big_endian = text.starts_with('>');
  if (const std::optional<ElementType> type = find_type(kTypeCodes, code)) {
    return {.type = *type, .big_endian = big_endian};
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    uint32_t length = 0;
    std::from_chars(code.data() + 1, code.data() + code.size(), length);
    if (length > 0) {
      return {.type = code[0] == 'U' ? ElementType::uint32 : ElementType::uint8,
              .text_length = length,
              .big_endian = big_endian};
    }
  }
  if (code.starts_with("M8") || code.starts_with("m8")) {
    return {.type = ElementType::int64, .big_endian = big_endian, .time_type = std::string(code)};
  }
  if (code.starts_with('O')) {
    throw FormatError(
        "it holds Python objects, which only Python can read. Save array.astype(str) for text, "
        "or array.astype('float32') for numbers; rows must be of one length");
  }
  throw FormatError(
      fmt::format("its type {} is not supported. Save real numbers, such as float32, or text",
                  quoted_text(text)));
}

}  // namespace

bool is_npy(const Bytes& file) {
  return file.text().starts_with(kMagic);
}

StoredArray parse_npy(const Bytes& file) {
  const Bytes start = content_of(file, kMaxNpyHeaderBytes);
  if (!is_npy(start)) {
    throw_wrong_content(start, "a .npy file");
  }
  ByteReader reader(start.text(), kMagic.size());
  const int major = reader.read<uint8_t>();
  const int minor = reader.read<uint8_t>();
  if (major < 1 || major > 3) {
    throw FormatError(
        fmt::format("it is a .npy file of version {}.{}, but only 1 to 3 are read", major, minor));
  }
  const std::string_view header =
      reader.take(major == 1 ? reader.read<uint16_t>() : reader.read<uint32_t>());

  StoredArray array = read_type(HeaderValue(header, "descr"));
  array.fortran_order = HeaderValue(header, "fortran_order").boolean();
  array.shape = HeaderValue(header, "shape").tuple();
  attach_data(array, file, reader.position());
  return array;
}

std::string list_npz_keys(const ZipArchive& archive) {
  std::vector<std::string> keys;
  for (const std::string& name : archive.names()) {
    if (name.ends_with(kSuffix)) {
      keys.push_back(quoted_text(name.substr(0, name.size() - kSuffix.size())));
    }
  }
  return keys.empty() ? "no NumPy arrays" : listing(keys);
}

StoredArray parse_npz_member(const ZipArchive& archive, const std::string& key) {
  const std::string name = archive.contains(key) ? key : key + std::string(kSuffix);
  if (!archive.contains(name)) {
    throw FormatError(
        fmt::format("it has no array {}; it holds {}", quoted_text(key), list_npz_keys(archive)));
  }
  const Bytes bytes =
      archive.size_of(name) <= kMaxInflatedInMemory ? archive.read(name) : archive.map(name);
  return at_place("array " + quoted_text(key), [&] { return parse_npy(bytes); });
}

}  // namespace packrun::formats
