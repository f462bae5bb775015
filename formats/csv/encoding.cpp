#include "formats/csv/encoding.h"

#include <fmt/format.h>

#include <array>

#include "formats/content.h"
#include "formats/text/unicode.h"

namespace packrun::formats::csv {
namespace {

constexpr std::array<Signature, 3> kOtherFormats{{
    {0, "PK\x03\x04", "an .xlsx workbook or a zip file"},
    {0, "\xD0\xCF\x11\xE0", "an .xls workbook"},
    {0, "PAR1\x15", "a Parquet file"},
}};

}  // namespace

Bytes decode(std::string_view bytes, const std::string& encoding) {
  if (const Signature* other = find_signature(kOtherFormats, bytes)) {
    throw FormatError(fmt::format("this is {}: save the table as CSV", other->what));
  }
  DecodedText decoded = to_utf8(bytes, encoding);
  if (const size_t zero = decoded.utf8.text().find('\0'); zero != std::string_view::npos) {
    decoded = {decoded.utf8.slice(0, zero), "holds a zero byte"};
  }
  if (!decoded.fault.empty()) {
    throw FormatError(fmt::format("line {} {}: unless the file is damaged, {}", decoded.last_line(),
                                  decoded.fault, kRemedyForEncoding));
  }
  // Windows' `copy` appends an end-of-file mark.
  return decoded.utf8.slice(0, decoded.utf8.size - (decoded.utf8.text().ends_with('\x1A') ? 1 : 0));
}

}  // namespace packrun::formats::csv
