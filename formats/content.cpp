#include "formats/content.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace packrun::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kDownloadAgain = ": a download may have failed";
constexpr std::string_view kUnpack = ": unpack it first";
constexpr bool kDocument = true;

constexpr std::array<Signature, 18> kSignatures{{
    {0, "version https://git-lfs", "a Git LFS pointer", ": fetch the file with `git lfs pull`"},
    {0, "/annex/objects/", "a git-annex pointer", ": fetch the file with `git annex get`"},
    {0, "<!DOCTYPE", "a web page", kDownloadAgain, kDocument},
    {0, "<!doctype", "a web page", kDownloadAgain, kDocument},
    {0, "<html", "a web page", kDownloadAgain, kDocument},
    {0, "<?xml", "XML text", kDownloadAgain, kDocument},
    {0, "{\"", "JSON text", "", kDocument},
    {0, "{\n", "JSON text", "", kDocument},
    {0, "\x1f\x8b\x08", "a gzip file", kUnpack},
    {0, "BZh", "a bzip2 file", kUnpack},
    {1, "7zXZ", "an xz file", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "a zstd file", kUnpack},
    {257, "ustar\0"sv, "a tar archive", kUnpack},
    {257, "ustar  \0"sv, "a tar archive", kUnpack},
    {0, "PK\3\4", "a zip archive", ""},
    {0, "\x89HDF", "an HDF5 file", ""},
    {0, "\x93NUMPY", "a NumPy .npy file", ""},
    {0, "GGUF", "a GGUF file", ""},
}};

}  // namespace

const Signature* find_signature(std::span<const Signature> known, std::string_view file) {
  const auto found = std::ranges::find_if(known, [&](const Signature& signature) {
    return signature.offset < file.size() &&
           file.substr(signature.offset).starts_with(signature.magic);
  });
  return found == known.end() ? nullptr : &*found;
}

bool is_packed_or_pointer(const Bytes& file) {
  const Signature* signature = find_signature(kSignatures, file.text());
  return signature != nullptr && !signature->is_document;
}

void throw_wrong_content(const Bytes& file, std::string_view expected) {
  if (file.size == 0) {
    throw FormatError("it is empty");
  }
  if (const Signature* signature = find_signature(kSignatures, file.text())) {
    throw FormatError(
        fmt::format("it is {}, not {}{}", signature->what, expected, signature->remedy));
  }
  throw FormatError(fmt::format("it is not {}: it starts with {}", expected,
                                quoted_text(file.text().substr(0, 16))));
}

}  // namespace packrun::formats
