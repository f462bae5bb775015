#include "runner/support/text/printable.h"
#include "tests/unit/results/tables.h"

namespace packrun::results::test {
namespace {

std::string printed(const auto& print, const auto& what) {
  std::ostringstream out;
  print(out, what);
  return out.str();
}

}  // namespace

TEST_CASE("the aligned table counts terminal columns, and rounds measurements only") {
  const DisplayTable report{table_of({{"name", {"漢字", "é\x1b", "b"}},
                                      {"lr", {0.00012345, 0.1, {}}},
                                      {"loss", {0.123456, 1e-7, kNan}}}),
                            {"loss"},
                            {{"Error in b:", "one\ntwo\x07"}}};
  CHECK(printed([](auto& out, auto& what) { print_aligned(out, what); }, report) ==
        R"(name           lr      loss
漢字   0.00012345    0.1235
é\x1b         0.1  1.00e-07
b               -         -

Error in b:
  one
  two\x07
)");
}

TEST_CASE("a table is fitted to the terminal, and says what had to go") {
  const DisplayTable report{
      .table = table_of({{"weights", {"checkpoints/漢字漢字漢字漢字漢字漢字漢字/epoch-12.pt"}},
                         {"train_accuracy", {0.5}},
                         {"val_accuracy", {0.25}}}),
      .rounded = {"train_accuracy", "val_accuracy"},
      .expendable = {"train_accuracy"}};
  const auto at_width = [&](size_t width) {
    return printed([&](auto& out, auto& what) { print_aligned(out, what, {width}); }, report);
  };
  CHECK(at_width(34) == R"(                              val_
weights                   accuracy
checkpo…漢字/epoch-12.pt    0.2500

No room for train_accuracy;
--columns chooses.
)");
  for (size_t width = 18; width < 90; ++width) {
    std::istringstream lines(at_width(width));
    for (std::string line; std::getline(lines, line);) {
      CHECK_MESSAGE(display_width(line) <= width, line);
    }
  }
}

TEST_CASE("text stays text in Markdown") {
  const DisplayTable report{
      table_of({{"a_b", {"x|<b>*_[l](u)`"}}, {"n", {int64_t{1}}}}), {}, {{"E:", "&\n#"}}};
  CHECK(printed(print_markdown, report) == R"(| a_b                     |   n |
| ----------------------- | --: |
| x\|&lt;b>\*\_\[l\](u)\` |   1 |

E: &amp;\\n#
)");
}

TEST_CASE("text stays text in CSV, and numbers stay numbers") {
  const Table table = table_of({{"=h", {"=1+1", " @x", "-a", "a,\"b\"\n", "a;=1"}},
                                {"-1", {-0.5, 0.1 + 0.2, kNan, -kInfinity, 1e-7}}});
  CHECK(csv(table) ==
        "'=h,-1\n'=1+1,-0.5\n' "
        "@x,0.30000000000000004\n'-a,\n\"a,\"\"b\"\"\n\",-inf\n\"a;=1\",1e-07\n");
}

TEST_CASE("JSON is valid whatever the cells hold") {
  const Table table = table_of({{"t\"", {"a\n", {}}},
                                {"r", {1.0, -kInfinity}},
                                {"m", {JsonList{"[1,2]"}, JsonList{"[inf]"}}},
                                {"n", {kNan, true}}});
  CHECK(printed(print_json, table) == R"([
  {"t\"": "a\n", "r": 1.0, "m": [1,2], "n": null},
  {"t\"": "", "r": null, "m": "[inf]", "n": true}
]
)");
  CHECK(printed(print_json, empty_job_table()) == "[]\n");
}

}  // namespace packrun::results::test
