#include "formats/csv/table.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "formats/bytes.h"
#include "formats/csv/inputs.h"
#include "formats/csv/number.h"
#include "formats/csv/targets.h"

namespace packrun::formats::csv {
namespace {

using namespace std::string_literals;
using doctest::Contains;
using Texts = std::vector<std::string>;
using Floats = std::vector<float>;

Table read(std::string_view bytes, const Options& options = {"y"}) {
  return read_table(copy_bytes(bytes), options);
}

Texts labels(const Table& table) {
  Texts texts;
  for (const uint32_t position : table.targets.positions) {
    texts.push_back(table.targets.distinct.at(position).text);
  }
  return texts;
}

/// `latin1` in a wider encoding: each byte at `offset` within `width` bytes.
std::string widen(std::string_view latin1, size_t width, size_t offset) {
  std::string bytes(latin1.size() * width, '\0');
  for (size_t i = 0; i < latin1.size(); ++i) {
    bytes[i * width + offset] = latin1[i];
  }
  return bytes;
}

const std::string kLatin1 = "a,b,y\r\n1.5,1234,caf\xE9\r\n-2,0.25,tea\r\n";

// One table, as different programs and people save it.
const Texts kVariants{
    "a,b,y\n1.5,1234,café\n-2,0.25,tea\n",
    "a,b,y\n1.5,1234,café\n-2,0.25,tea",
    "a,b,y\r1.5,1234,café\r-2,0.25,tea\r",
    "a,b,y\r\r\n1.5,1234,café\r\r\n-2,0.25,tea\r\r\n\x1A",
    "\uFEFFa,b,y\n1.5,1234,café\n-2,0.25,tea\n",
    "\xFF\xFE" + widen(kLatin1, 2, 0),
    "\xFE\xFF" + widen(kLatin1, 2, 1),
    "\xFF\xFE\0\0"s + widen(kLatin1, 4, 0),
    "a\tb\ty\n1.5\t1,234\tcafé\n-2\t0.25\ttea\n",
    "a|b|y\n1.5|1234|café\n-2|0.25|tea\n",
    "a;b;y\n1,5;1.234;café\n-2;0,25;tea\n",
    "a,b,y\n\"1,5\",1234,café\n-2,\"0,25\",tea\n",
    "# a b y\n 1.5e+00  1.234e+03 café\n-2.0e+00  2.5e-01 tea \n",
    "# a,b,y\n1.5,1234,café\n-2,0.25,tea\n",
    "sep=:\na:b:y\n1.5:1234:café\n-2:0.25:tea\n",
    "\"a\",\"b\",\"y\"\n\"1.5\",\"1,234.00\",\"café\"\n\"-2\",\"0.25\",\"tea\"\n",
    " a , b,\u00A0y \n 1.5 , \"1234\" , café\n-2\t,0.25 ,tea\u00A0\n",
    "\n\na,b,y\n\n1.5,1234,café\n,,\n  \n-2,0.25,tea\n,,\n\n",
    "a,b,y,,\n1.5,1234,café,,\n-2,0.25,tea,\n",
    ",,a,,b,y\n,,1.5,,1234,café\n,,-2,,0.25,tea\n",
    "\"Big\" drinks of y; 2024\n\na,b,y\n1.5,1234,café\n-2,0.25,tea\n",
    "y,,\nTarget,y,\n,,\na,b,y\n1.5,1234,café\n-2,0.25,tea\n",
    "Drinks, by price, in euros\na;b;y\n1,5;1234;café\n-2;0,25;tea\n",
    ",a,b,y\n0,1.5,1234,café\n1,-2,0.25,tea\n",
    ",Unnamed: 0,a,b,y\n0,7,1.5,1234,café\n1,9,-2,0.25,tea\n",
    "y,a,b\ncafé,1.5,1234\ntea,-2,0.25\n",
    "a,b,Y\n1.5,1234,café\n-2,0.25,tea\n",
    "a,b,y\n1.5,1234,café\n\uFEFFa,b,y\n-2,0.25,tea\n",
    "\"a\" \"b\" \"y\"\n\"1\" 1.5 1234 \"café\"\n\"2\" -2 0.25 \"tea\"\n",
    "a\tb\ty\n1\t1.5\t1234\tcafé\n2\t-2\t0.25\ttea\n",
    "a,b,y\nMazda,1.5,1234,café\nFiat,-2,0.25,tea\n",
    "a,b,y\n+1.5,\"$1,234\",café\n(2),25%,tea\n",
};

TEST_CASE("a table gives the same samples however it was saved") {
  for (const std::string& bytes : kVariants) {
    CAPTURE(bytes);
    const Table table = read(bytes);
    CHECK(table.input_names == Texts{"a", "b"});
    CHECK(table.inputs == Floats{1.5, 1234, -2, 0.25});
    CHECK(labels(table) == Texts{"café", "tea"});
  }
}

TEST_CASE("a stated encoding holds unless a byte-order mark names another") {
  const Options polish{.target = "y", .encoding = "windows-1250"};
  CHECK(labels(read("a,y\n1,\xA3\xF3"
                    "d\x9F",
                    polish)) == Texts{"Łódź"});
  CHECK(labels(read("\uFEFFa,y\n1,Łódź", polish)) == Texts{"Łódź"});
  CHECK(labels(read(widen(kLatin1, 2, 1), {.target = "y", .encoding = "utf-16be"})).at(0) ==
        "café");
  // This converter holds a letter back, in case an accent follows.
  CHECK(labels(read("a,y\n1,Ha", {.target = "y", .encoding = "cp1258"})) == Texts{"Ha"});
}

TEST_CASE("quotes hold delimiters, quotes and line ends") {
  const Table table =
      read("\"a\r\nb\",y\r\n1,\"x, \"\"y\"\"\r\nz\"\r\n2,5\" nail\r\n", {"y", {"a b"}});
  CHECK(table.inputs == Floats{1, 2});
  CHECK(labels(table) == Texts{"x, \"y\"\nz", "5\" nail"});
}

TEST_CASE("listed inputs come in the order of the list, and other columns may hold anything") {
  CHECK(read("a,id,b,y,note\n1,\"k\"7,2,0,\n3,,4,1\n", {"y", {"b", "a"}}).inputs ==
        Floats{2, 1, 4, 3});
}

TEST_CASE("a row that looks like the header is still data") {
  CHECK(labels(read("a,spam\n1,spam\n2,ham\n", {"spam"})) == Texts{"spam", "ham"});
  CHECK(read("0,1,2\n5,6,1\n0,1,2\n", {"2"}).inputs == Floats{5, 6, 0, 1});
}

TEST_CASE("cells that have one reading") {
  const std::vector<std::pair<std::string, double>> cells{
      {"007", 7},
      {".5", 0.5},
      {",5", 0.5},
      {"5.", 5},
      {"1E-3", 1e-3},
      {"1,5E+03", 1500},
      {"0,123", 0.123},
      {"0.123", 0.123},
      {"1234,567", 1234.567},
      {"1,234,567", 1234567},
      {"1.234.567", 1234567},
      {"1.234,5", 1234.5},
      {"1 234,5", 1234.5},
      {"1\u202F234", 1234},
      {"1'234.5", 1234.5},
      {"12,34,567", 1234567},
      {"\u22123", -3},
      {"-$3", -3},
      {"3-", -3},
      {"$-3", -3},
      {"3,50 €", 3.5},
      {"(1,234.5)", -1234.5},
      {"5.7%", 0.057},
      {"TRUE", 1},
      {"False", 0},
      {"WAHR", 1},
  };
  for (const auto& cell : cells) {
    CAPTURE(cell.first);
    const Readings readings = read_number(cell.first);
    REQUIRE((readings.with_point || readings.with_comma));
    CHECK(readings.with_point.value_or(cell.second) == cell.second);
    CHECK(readings.with_comma.value_or(cell.second) == cell.second);
  }
}

TEST_CASE("cells that are not numbers") {
  for (const std::string cell :
       {"",      "-",          ".",          "%",     "()",          "nan",       "inf",
        "1e999", "0x10",       "1e",         "--1",   "+-1",         "(-1)",      "1 2",
        "1,2,3", "12.03.2024", "2024-03-12", "12:30", "1,234.567,8", "1 234'567", "12 kg"}) {
    CAPTURE(cell);
    const Readings readings = read_number(cell);
    CHECK_FALSE((readings.with_point || readings.with_comma));
  }
}

TEST_CASE("a cell with two readings follows its column, then its file, then the delimiter") {
  CHECK(read("a;b;y\n1,234;1,234;0\n1,5;1.5;1\n").inputs == Floats{1.234F, 1234, 1.5, 1.5});
  CHECK(read("a;b;y\n1.234;1,5;0\n").inputs == Floats{1234, 1.5});
  CHECK(read("a;y\n0,5;1,250\n").targets.distinct.at(0).number == 1.25);
  CHECK(read("a,y\n1.234,0\n").exact_inputs == std::vector{1.234});
  CHECK(read("a;y\n1.234;0\n", {.target = "y", .decimal = ','}).inputs == Floats{1234});
  CHECK(read("a;y\n1.234;0\n", {.target = "y", .decimal = '.'}).exact_inputs == std::vector{1.234});
}

TEST_CASE("the largest float can be read back") {
  CHECK(read("a,y\n3.4028235e+38,0\n0,0\n").inputs == Floats{std::numeric_limits<float>::max(), 0});
}

TEST_CASE("a broken or ambiguous file is refused with its row, column and cause") {
  struct Case {
    std::string bytes;
    const char* message;
    Options options{"y"};
  };
  const std::vector<Case> cases{
      {" \n", "the file is empty"},
      {"a,y\n\n", "no data below the header in row 1"},
      {"a:y\n1:2\n", "set 'delimiter'"},
      {"Title\na;label\n1,5;2\n", "no column 'y'; row 2 has 'a', 'label'"},
      {"1,2\n3,4\n", "add a header row"},
      {"a,a,y\n1,2,3\n", "row 1: columns 1 and 2 are both named 'a'"},
      {",y\n0,1\n", "there are no inputs"},
      {"a,y\n1,2\n", "both an input and the target", {"y", {"y"}}},
      {"a,b,y\n1,2,0\n\n1,,0\n", "row 4, column 'b': the cell is empty"},
      {"a,b,y\n1,2,0\n1,2", "row 3, column 'y': the cell is empty or missing"},
      {"a,b,y\n1,2,0\n1,2,5,0\n3,4,1\n", "row 3 has 4 cells, but the header in row 1 has 3"},
      {"a,y\n1,5,0\n2,5,1\n", "row 2 has 3 cells"},
      {"a,,y\n1,2,0\n", "row 2, column 2: '2' is in a column with no name"},
      {"a,y\nred,0\n", "row 2, column 'a': 'red' is not a number"},
      {"a,y\nNaN,0\n", "row 2, column 'a': 'NaN' marks a missing value"},
      {"a,y\n1e39,0\n", "row 2, column 'a': '1e39' is too large"},
      {"a,y\n1,\"cat\n2,\"dog\"\n", "row 2, column 'y': the quote that starts"},
      {"a;y\n7;0\n1.234;0\n", "row 3, column 'a': '1.234' could hold a decimal mark"},
      {"a,y\n\"1,234\",0\n", "set 'decimal'"},
      {"a;y\n1,5;0\n1.5;0\n1,234;0\n", "row 4, column 'a': '1,234' could hold"},
      {"a;y\n1,5;0\n", "'1,5' is not a number when 'decimal' is '.'", {"y", {}, {}, '.'}},
      {"a\ty\n987\t0\n1.234\t0\n", "row 3, column 'a': '1.234' could hold"},
      {",a,y\n,1,2\n,3,4\nTotal,4,6\n", "row 4 seems to hold totals"},
      {"5.5,1\n3.5,0\n", "set 'header' to false", {"1"}},
      {"0,5.5\n1,3.5\n", "set 'header' to false", {}},
      {kLatin1, "line 2 is not valid UTF-8"},
      {kLatin1, "'encoding'"},
      {widen(kLatin1, 2, 0), "line 1 holds a zero byte"},
      {kLatin1, "knows no encoding 'ansi'", {.target = "y", .encoding = "ansi"}},
      {"\xFF\xFE" + widen("a,y\n1,2", 2, 0) + "x", "line 2 is not valid UTF-16LE"},
      {"a,b,y\n1,2,3\n4,5\0\0\0\0"s, "line 3 holds a zero byte"},
      {"PK\x03\x04", "an .xlsx workbook"},
  };
  for (const Case& each : cases) {
    CAPTURE(each.bytes);
    CHECK_THROWS_WITH_AS(read(each.bytes, each.options), Contains(each.message), FormatError);
  }
}

/// The category of each row of files that have these cells.
Texts categories_of(const std::vector<Texts>& files, std::optional<bool> ignore_case = {}) {
  std::vector<Table> tables;
  for (const Texts& cells : files) {
    std::string bytes = "k;y\n";
    for (const std::string& cell : cells) {
      bytes += cell + ";0\n";
    }
    tables.push_back(read(bytes, {.target = "y", .categorical = {"K"}}));
  }
  share_categories(tables, ignore_case);
  Texts names;
  for (const Table& table : tables) {
    for (const float position : table.inputs) {
      names.push_back(tables.front().categories.at(0).value().at(static_cast<size_t>(position)));
    }
  }
  return names;
}

TEST_CASE("spellings of one category are joined, and codes stay apart") {
  CHECK(categories_of({{"red", "3.0", "3"}, {"blue", "3,00"}}) ==
        Texts{"red", "3", "3", "blue", "3"});
  CHECK(categories_of({{"1.0", "1.5"}, {"1"}}) == Texts{"1", "1.5", "1"});
  CHECK(categories_of({{"a  b"}, {"a b"}}) == Texts{"a b", "a b"});
  CHECK_THROWS_WITH(categories_of({{"e\u0301"}, {"\u00E9"}}), Contains("stored in parts"));
  for (const Texts& distinct : std::vector<Texts>{{"250.1", "250.10", "250", "250.0"},
                                                  {"1.0", "1.00"},
                                                  {"007", "7"},
                                                  {"None", "NA", "null"}}) {
    CHECK(categories_of({distinct}) == distinct);
  }
  CHECK_THROWS_WITH(categories_of({{"Aa"}, {"AA"}}), Contains("'ignore_case'"));
  CHECK(categories_of({{"Aa"}, {"AA"}}, false) == Texts{"Aa", "AA"});
  CHECK(categories_of({{"Aa"}, {"AA"}}, true) == Texts{"aa", "aa"});
}

TEST_CASE("inputs are kept in 64 bits only if 32 would blur a column") {
  CHECK(read("a,b,y\n0.1,1700000001,0\n0.7,1700000002,1\n").exact_inputs ==
        std::vector<double>{0.1, 1700000001, 0.7, 1700000002});
  CHECK(read("a,b,y\n0.1,123456789,0\n0.7,5,1\n").exact_inputs.empty());
}

TEST_CASE("a column that numbers the rows is found, and a quantity is not") {
  const auto is_id = [](const std::string& name, int first, int step, int period = 1000) {
    std::string bytes = name + ",b,y\n";
    for (int row = 0; row < 12; ++row) {
      bytes += std::to_string(first + row * step % period) + ",0.5,0\n";
    }
    return find_id_column(read(bytes)) != nullptr;
  };
  CHECK(is_id("n", 1, 1));
  CHECK(is_id("n", 5001, 1));
  CHECK(is_id("X", 0, 5, 12));
  CHECK(is_id("PassengerId", 900, 37));
  CHECK(is_id("case_no.", 900, 37));
  CHECK_FALSE(is_id("acid", 900, 37));
  CHECK_FALSE(is_id("store_id", 1, 1, 3));
  CHECK_FALSE(is_id("year", 1990, 1));
  CHECK_FALSE(is_id("time", 1'700'000'000, 1));
}

TEST_CASE("a file with no header keeps its first row") {
  const Table table = read("5.5,1,2\n3.5,0,4\n", {.target = "1", .has_header = false});
  CHECK(table.inputs == Floats{5.5, 2, 3.5, 4});
  CHECK(labels(table) == Texts{"1", "0"});
  CHECK(read("400,402\n1,2\n", {.has_header = true}).inputs == Floats{1, 2});
}

TEST_CASE("a table may have one column") {
  for (const std::string bytes : {"v\n1\n2\n", "unit price\r\n1\r\n\r\n2\r\n", "\"v\"\n\"1\"\n2"}) {
    CAPTURE(bytes);
    CHECK(read(bytes, {}).inputs == Floats{1, 2});
  }
  CHECK(read("v\n1,5\n2\n", {.inputs = {"v"}}).inputs == Floats{1.5, 2});
  CHECK(read("1\n2\n", {.has_header = false}).inputs == Floats{1, 2});
  CHECK_THROWS_WITH(read("1\n2\n", {}), Contains("set 'header' to false"));
}

TEST_CASE("a group and a time are no inputs unless they are listed") {
  const std::string bytes =
      "p,t,a,y\n7,1970-01-02,1,0\nb,1970-01-01T01:00:00+01:00,2,1\n7.0,1.1.1970 0:01,3,0\n";
  const Table table = read(bytes, {.target = "y", .group = "P", .time = "t"});
  CHECK(table.inputs == Floats{1, 2, 3});
  CHECK(table.groups.at(0) == table.groups.at(2));
  CHECK(table.groups.at(0) != table.groups.at(1));
  CHECK(table.times == std::vector<double>{86400, 0, 60});
  const Table listed = read("t;y\n2,5;0\n1,250;1\n", {.target = "y", .inputs = {"t"}, .time = "t"});
  CHECK(listed.inputs == Floats{2.5, 1.25});
  CHECK(listed.times == std::vector<double>{2.5, 1.25});

  const auto timed = [](const std::string& cell, Missing missing = Missing::keep) {
    return read("t,a,y\n2024-03-12,1,0\n" + cell + ",2,1\n",
                {.target = "y", .missing = missing, .time = "t"});
  };
  CHECK(timed("2024/3/12 00:00:01.5 UTC").times.at(1) == 1710201601.5);
  CHECK(timed("NaT", Missing::drop).rows == 1);
  CHECK_THROWS_WITH(timed(""), Contains("row 3, column 't': the cell is empty"));
  CHECK_THROWS_WITH(timed("5"), Contains("both dates and numbers"));
  for (const char* cell : {"03/12/2024", "2024-02-30", "2024-03-12 1:00 PM", "May"}) {
    CHECK_THROWS_WITH(timed(cell), Contains("is not a time that has one reading"));
  }
  CHECK_THROWS_WITH(read(bytes, {.target = "y", .group = "q"}), Contains("'group': there is no"));
}

TEST_CASE("rows that are no samples count as in pandas") {
  const std::string bytes = "Title\n\na,y\n1,0\n\n,\n2,0\na,y\n,1\n3,0\n";
  CHECK(read(bytes, {.target = "y", .missing = Missing::drop}).skipped ==
        std::vector<int64_t>{1, 2, 2});
}

TEST_CASE("a target of many numbers keeps them all, and is still checked") {
  std::string bytes = "a,y\n";
  std::vector<double> numbers;
  for (size_t row = 0; row < kMostNumbersKept + 2; ++row) {
    bytes += "0," + std::to_string(row) + "\n";
    numbers.push_back(static_cast<double>(row));
  }
  CHECK(read_targets({{"f.csv", "y", read(bytes).targets}}).splits.at(0) == numbers);
  CHECK_THROWS_WITH(read_targets({{"f.csv", "y", read(bytes + "0,many\n").targets}}),
                    Contains("row 100004, column 'y': 'many' is text"));
}

TEST_CASE("rows with missing cells are dropped or kept") {
  const std::string bytes = "y,a,k\n0,1,none\n1,?,b\n\n2,3\n3,-9.0,b\n4,5,b\n";
  Options options{
      .target = "y", .missing = Missing::drop, .categorical = {"k"}, .missing_values = {"-9"}};
  const Table dropped = read(bytes + "NA,6,b\n", options);
  CHECK(dropped.inputs == Floats{1, 0, 5, 1});
  CHECK(labels(dropped) == Texts{"0", "4"});
  CHECK(dropped.dropped_rows == std::vector<size_t>{3, 5, 6, 8});

  CHECK(labels(read("y,k\nNone,a\n,a\nMild,a\n", options)) == Texts{"None", "Mild"});

  options.missing = Missing::keep;
  Floats kept = read(bytes, options).inputs;
  std::ranges::replace_if(
      kept, [](float cell) { return std::isnan(cell); }, -1);
  CHECK(kept == Floats{1, 0, -1, 1, 3, -1, -1, 1, 5, 1});
}

TEST_CASE("a header is found with no column to look for") {
  for (const std::string bytes :
       {"a,b\n1.5,2\n3,4\n", ",a,b\n0,1.5,2\n1,3,4\n", "a;b\n1,5;2\n3;4\n",
        "Sales; all\na,b\n1.5,2\n3,4\n", "# a b\n1.5 2\n3 4\n"}) {
    CAPTURE(bytes);
    const Table table = read(bytes, {});
    CHECK(table.input_names == Texts{"a", "b"});
    CHECK(table.inputs == Floats{1.5, 2, 3, 4});
  }
}

TargetValues targets_of(const std::vector<Texts>& splits, TargetKind kind = TargetKind::unstated) {
  std::vector<TargetColumn> columns;
  for (const Texts& cells : splits) {
    std::string bytes = "a,y\n";
    for (const std::string& cell : cells) {
      bytes += "0," + cell + "\n";
    }
    columns.push_back({"f.csv", "y", read(bytes).targets});
  }
  return read_targets(columns, kind);
}

TEST_CASE("a target holds numbers or labels in every split alike") {
  using Splits = std::vector<std::vector<double>>;
  using Classes = std::vector<std::vector<int64_t>>;
  const TargetValues numbers = targets_of({{"0.5", "TRUE"}, {"3"}});
  CHECK(numbers.splits == Splits{{0.5, 1}, {3}});
  CHECK(numbers.labels.names.empty());

  const TargetValues names = targets_of({{"dog", "cat"}, {"dog", "ant"}});
  CHECK(names.labels.splits == Classes{{2, 1}, {2, 0}});
  CHECK(names.labels.names.size() == 3);

  const TargetValues mixed = targets_of({{"2", "1"}, {"3+"}}, TargetKind::classes);
  CHECK(mixed.labels.splits == Classes{{1, 0}, {2}});
  CHECK(targets_of({{"007", "7"}}, TargetKind::classes).labels.names == Texts{"007", "7"});
  CHECK(targets_of({{"747", "A320", "A380"}}).labels.names.size() == 3);
  CHECK(targets_of({{"true", "false", "unsure"}}).labels.names.size() == 3);
}

TEST_CASE("a doubtful target is named") {
  CHECK_THROWS_WITH(targets_of({{"0", "NA"}}), Contains("row 3, column 'y': 'NA' is missing"));
  CHECK_THROWS_WITH(targets_of({{"0.5"}, {"1 kg"}}), Contains("'1 kg' is text in a column of"));
  CHECK_THROWS_WITH(targets_of({{"41", "unknown", "52"}}), Contains("'target: classes'"));
  CHECK_THROWS_WITH(targets_of({{"a", "b"}}, TargetKind::values), Contains("'a' is text"));
  CHECK_THROWS_WITH(targets_of({{"7", "007"}}), Contains("'007' has other leading zeros"));
}

/// Whether the bytes are read. Anything but a sound table or a FormatError fails the test.
bool is_read(std::string_view bytes) {
  try {
    const Table table = read(bytes);
    REQUIRE(table.rows == table.targets.positions.size());
    REQUIRE(table.inputs.size() + table.exact_inputs.size() ==
            table.rows * table.input_names.size());
    REQUIRE(table.rows > 0);
    REQUIRE(std::ranges::all_of(table.inputs, [](float value) { return std::isfinite(value); }));
    return true;
  } catch (const FormatError&) {
    return false;
  }
}

TEST_CASE("truncated and corrupted files give a table or an error") {
  const std::string telling = "\",;\t\r\n .-e%(\0\xFF"s;
  std::mt19937 random(1);
  size_t accepted = 0;
  size_t refused = 0;
  for (const std::string& bytes : kVariants) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      ++(is_read(bytes.substr(0, size)) ? accepted : refused);
    }
    for (int trial = 0; trial < 300; ++trial) {
      std::string damaged = bytes;
      for (int change = 0; change <= trial % 3; ++change) {
        damaged[random() % damaged.size()] =
            trial % 2 == 0 ? telling[random() % telling.size()] : static_cast<char>(random());
      }
      ++(is_read(damaged) ? accepted : refused);
    }
  }
  CHECK(accepted > 0);
  CHECK(refused > accepted);
}

}  // namespace
}  // namespace packrun::formats::csv
