#include <unistd.h>
#include <zlib.h>

#include "formats/archive/inflate.h"
#include "formats/arrays/labels.h"
#include "formats/text/spelling.h"
#include "tests/unit/formats/helpers.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {
namespace {

using namespace formats;
using namespace std::string_literals;

Bytes npy(const std::string& type, const std::string& shape, const std::string& data,
          const std::string& fortran_order = "False") {
  const std::string header =
      "{'descr': " + type + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + "}\n";
  return copy_bytes("\x93NUMPY\1\0"s + bytes_of<uint16_t>({static_cast<uint16_t>(header.size())}) +
                    header + data);
}

std::string gzip(const std::string& text) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.path() / "text.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return std::string(map_file(path).text());
}

TEST_CASE("rows of a big-endian Fortran array come in any order, as C order") {
  constexpr int16_t kRows = 70;  // more than are gathered at once
  std::vector<int16_t> stored;
  for (int k = 0; k < 3; ++k) {
    for (int j = 0; j < 2; ++j) {
      for (int i = 0; i < kRows; ++i) {
        stored.push_back(static_cast<int16_t>(__builtin_bswap16(100 * i + 10 * j + k)));
      }
    }
  }
  const StoredSource source(parse_npy(npy("'>i2'", "(70, 2, 3)", bytes_of(stored), "True")), "x");
  std::vector<int64_t> rows;
  std::vector<int16_t> expected;
  for (int64_t i = 0; i < 150; ++i) {
    rows.push_back(i * 37 % kRows);
    for (const int rest : {0, 1, 2, 10, 11, 12}) {
      expected.push_back(static_cast<int16_t>(100 * rows.back() + rest));
    }
  }
  CHECK(elements(source.read_rows(rows)) == bytes_of(expected));
  CHECK_THROWS_AS(source.read_rows(std::vector<int64_t>{kRows}), std::out_of_range);
  CHECK_THROWS_AS(source.read_rows(std::vector<int64_t>{-1}), std::out_of_range);
}

TEST_CASE("an uncompressed array is not copied") {
  const Bytes file = copy_bytes(sample("fortran.npy"));
  CHECK(parse_npy(file).data.owner == file.owner);
  const Bytes archive = copy_bytes(sample("stored.npz"));
  CHECK(parse_npz_member(ZipArchive(archive), "x").data.owner == archive.owner);
}

TEST_CASE("a pass over a large mapped array leaves little of it resident") {
  const auto resident_bytes = [] {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages >> pages;  // the third counts files' pages
    return pages * ::sysconf(_SC_PAGESIZE);
  };
  constexpr size_t kRowBytes = size_t{1} << 20U;
  constexpr int64_t kRows = 500;
  const ScratchFolder folder;
  const Bytes header = npy("'|u1'", "(500, 1048576)", "");
  const std::filesystem::path path = folder.write("sparse.npy", std::string(header.text()) + "a");
  std::filesystem::resize_file(path, header.size + kRows * kRowBytes);
  const StoredSource source(parse_file(path, parse_npy), "x");
  const auto first_byte = [&](int64_t row) {
    return static_cast<char>(*source.read_rows({&row, 1}).data);
  };

  const size_t before = resident_bytes();
  for (int64_t row = 0; row < kRows; ++row) {
    REQUIRE(first_byte(row) == (row == 0 ? 'a' : '\0'));
  }
  CHECK(resident_bytes() < before + 2 * kReleasePagesEvery);
  CHECK(first_byte(0) == 'a');
}

TEST_CASE("headers and values that other writers produce are read") {
  CHECK(npy_contents(npy("\"u1\"", "( 2L,1L )", "ab")) == "ab");
  CHECK(npy_contents(npy("'|b1'", "(3,)", "\0\1\xff"s)) == "\0\1\1"s);
  CHECK(npy_contents(npy("'|S3'", "(2, 1)", "a\0\0dog"s)) == "a\ndog\n");
  CHECK(npy_contents(copy_bytes(gzip(sample("text.npy")))) == "cat\né€😀\n");
}

TEST_CASE("a header's claims are checked before anything is allocated") {
  CHECK_REFUSED(parse_npy(npy("'<f4'", "(1000000000000,)", "abcd")), "it is cut short");
  CHECK_REFUSED(parse_npy(npy("'<f4'", "(4611686018427387905,)", "abcd")), "no array has");
  CHECK_REFUSED(parse_npy(npy("'<f4'", "(-1, -1)", "abcd")), "no array has");
  CHECK_REFUSED(parse_npy(npy("'<f4'", "(1000000000000, 0)", "")), "it holds no samples");
  CHECK_REFUSED(parse_npy(npy("'<f4'", "()", "abcd")), "it holds no samples");
  CHECK_REFUSED(parse_npy(npy("'<U0'", "(1000000000000,)", "")), "'<U0' is not supported");
  CHECK_REFUSED(parse_npy(npy("'|u1'", "(1,)", "ab")), "more data than its shape [1] needs");
  CHECK_REFUSED(npy_contents(npy("'|S1'", "(1, 2)", "ab")), "one label for each sample");
  CHECK_REFUSED(parse_idx(copy_bytes(gzip("\0\0\x08\2\x7f\xff\xff\xff\x7f\xff\xff\xff"s))),
                "needs 4611686014132420609 bytes, but it has 0");
}

TEST_CASE("inflating stops at its limit, joins members, and may go through a file") {
  std::string text;
  for (int i = 0; i < 50'000; ++i) {
    text += std::to_string(i);
  }
  const Bytes packed = copy_bytes(gzip(text) + gzip("end"));
  CHECK(inflate_bytes(packed, Compression::gzip, 12).text() == "012345678910");
  CHECK(inflate_bytes(packed, Compression::gzip, SIZE_MAX).text() == text + "end");

  const auto through_file = [&] {
    return inflate_bytes(packed, Compression::gzip, SIZE_MAX, /*max_in_memory=*/100'000);
  };
  const ScratchFolder folder;
  const std::string usual = folder.path().parent_path();
  ::setenv("TMPDIR", folder.path().c_str(), 1);
  CHECK(through_file().text() == text + "end");
  CHECK(std::filesystem::is_empty(folder.path()));
  ::setenv("TMPDIR", (folder.path() / "absent").c_str(), 1);
  CHECK_REFUSED(through_file(), "Set TMPDIR to a folder with room");
  ::setenv("TMPDIR", usual.c_str(), 1);
}

TEST_CASE("labels are numbered in sorted order over all splits") {
  using Numbers = std::vector<std::vector<int64_t>>;
  const NumberedLabels words = number_labels({{"dog", "cat", "dog"}, {}, {"é", "Bat", "cat"}});
  CHECK(words.names == std::vector<std::string>{"Bat", "cat", "dog", "é"});
  CHECK(words.splits == Numbers{{2, 1, 2}, {}, {3, 0, 1}});
  CHECK(number_labels({{"10", "9", "02"}}).splits == Numbers{{2, 1, 0}});
  CHECK(number_labels({{"10", "9", "x"}}).splits == Numbers{{0, 1, 2}});
}

TEST_CASE("names that may be one in two normal forms are refused") {
  using Names = std::vector<std::string>;
  for (const Names& twins : std::vector<Names>{{"caf\u00E9", "tea", "cafe\u0301"},
                                               {"\u1EC7", "\u00EA\u0323"},
                                               {"\uAC01", "\u1100\u1161\u11A8"},
                                               {"\u304B\u3099", "\u304C"}}) {
    CHECK_THROWS_AS(refuse_two_forms(twins), FormatError);
  }
  CHECK_NOTHROW(refuse_two_forms({"cafe", "cafe\u0301", "cafe\u0300", "th\u00E9"}));
  CHECK_NOTHROW(refuse_two_forms({"\u1100\u1161", "\u1102\u1161\u11A8", "\u1100\u1161\u11A8"}));
  CHECK_NOTHROW(refuse_two_forms({"\u0438\u0306", "\u0435", "\u0438"}));
  CHECK(caseless_spelling(" \u0141\u00D3D\u0179\u00A0 B") == "\u0142\u00F3d\u017A b");
}

}  // namespace
}  // namespace packrun::test
