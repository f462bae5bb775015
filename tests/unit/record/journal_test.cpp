#include "runner/record/journal.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <random>

#include "runner/record/events.h"
#include "runner/support/errors.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {
namespace {

using record::JournalWriter;

struct ScratchJournal {
  ScratchFolder scratch;
  std::filesystem::path path = scratch.path() / "journal";
  Texts records{R"({"n":1})", R"({"text":"größe"})", R"({"n":3})"};

  JournalWriter open() const {
    return {path, [](std::string_view) {}};
  }

  std::string write(const Texts& texts) const {
    JournalWriter writer = open();
    for (const std::string& text : texts) {
      writer.append(text);
    }
    writer.sync();
    return read_file(path);
  }

  Texts read() const {
    Texts found;
    record::read_journal(path, [&](std::string_view json) { found.emplace_back(json); });
    return found;
  }
};

template <typename Type>
Type round_trip(const Type& event) {
  return std::get<Type>(record::decode(record::encode(event)).value());
}

}  // namespace

TEST_CASE("a base's record keeps the spelling that its name is a hash of") {
  const Value list{Value::List{{1.0}, {1e-5}, {int64_t{-2}}, {Value::List{}}, {}}};
  CHECK(
      record::encode(record::BaseDefined{"", {{"b", {true}}, {"a", list}, {"c", {"[\"\n{"}}}}) ==
      R"({"base":"","settings":{"a":[1.0,1e-05,-2,[],null],"b":true,"c":"[\"\n{"},"type":"base"})");
}

TEST_CASE("an event made as stored is the one that a replay gives") {
  const Value path{Path{"a\xff", "/a"}};
  const record::JobDefined job{
      "id", std::string("n\0\xff", 3), "", {{"k\xfe", path}, {"list", {Value::List{path, {2.0}}}}}};
  record::Event event = job;
  record::make_as_stored(event);
  CHECK(std::get<record::JobDefined>(event).name == round_trip(job).name);
  CHECK(std::get<record::JobDefined>(event).settings == round_trip(job).settings);
  CHECK(round_trip(job).settings != job.settings);
}

TEST_CASE_FIXTURE(ScratchJournal, "a journal cut at any byte keeps its whole records and goes on") {
  const std::string whole = write(records);
  for (size_t size = 0; size <= whole.size(); ++size) {
    CAPTURE(size);
    const std::string cut = whole.substr(0, size);
    const auto lines = std::ranges::count(cut, '\n');
    for (const std::string& tail : {std::string(), std::string(20, '\0')}) {
      scratch.write("journal", cut + tail);
      Texts expected(records.begin(), records.begin() + std::max<ptrdiff_t>(lines - 1, 0));
      REQUIRE(read() == expected);
      write({"{}"});
      expected.emplace_back("{}");
      REQUIRE(read() == expected);
    }
  }
}

TEST_CASE_FIXTURE(ScratchJournal, "a changed byte is reported, and the journal left as it is") {
  const std::string whole = write(records);
  for (size_t at = 0; at + 1 < whole.size(); ++at) {
    CAPTURE(at);
    std::string damaged = whole;
    damaged[at] ^= 1;
    scratch.write("journal", damaged);
    REQUIRE_THROWS_AS(write({"{}"}), SetupError);
    REQUIRE(read_file(path) == damaged);
  }
  CHECK_THROWS_WITH(read(), doctest::Contains("journal:4: this record is damaged"));
}

TEST_CASE_FIXTURE(ScratchJournal, "zeros in a growing journal are bytes that have yet to arrive") {
  const std::string whole = write(records);
  scratch.write("journal", std::string(whole).replace(whole.find("text"), 4, 4, '\0'));
  CHECK_THROWS_AS(read(), SetupError);
  Texts found;
  const auto collect = [&](std::string_view json) { found.emplace_back(json); };
  const auto position = record::read_journal(path, collect, {}, record::Tail::growing);
  CHECK(found == Texts{records[0]});
  scratch.write("journal", whole);
  record::read_journal(path, collect, position, record::Tail::growing);
  CHECK(found == records);
}

TEST_CASE_FIXTURE(ScratchJournal, "a newer journal, or some other file, is left as it is") {
  const auto check_refusal = [&](const std::string& bytes, const char* message) {
    scratch.write("journal", bytes);
    CHECK_THROWS_WITH_AS(write({"{}"}), doctest::Contains(message), SetupError);
    CHECK(read_file(path) == bytes);
  };
  check_refusal("6caf995b {\"format\":\"packrun-journal\",\"version\":2}\n",
                "needs a newer packrun");
  check_refusal("Monday: tried a larger batch", "not a packrun journal");
}

TEST_CASE_FIXTURE(ScratchJournal, "a journal whose line ends became CRLF still reads") {
  std::string converted;
  for (const char byte : write(records)) {
    converted += byte == '\n' ? "\r\n" : std::string(1, byte);
  }
  scratch.write("journal", converted);
  CHECK(read() == records);
}

TEST_CASE_FIXTURE(ScratchJournal, "a write that fails can be tried again, and leaves no damage") {
  JournalWriter writer = open();
  writer.append(records[0]);
  writer.sync();
  writer.append(records[1]);
  const auto sync_on_full_disk = [&] {
    const FullDisk full(std::filesystem::file_size(path) + 5);
    writer.sync();
  };
  CHECK_THROWS_AS(sync_on_full_disk(), std::system_error);
  CHECK(read() == Texts{records[0]});
  writer.append(records[2]);
  writer.sync();
  CHECK(read() == records);
}

TEST_CASE_FIXTURE(ScratchJournal, "records longer than one read, and across reads, are whole") {
  records = {std::string(100'000, 'a'), std::string(200'000, 'b'), std::string(900'000, 'c'), "d"};
  write(records);
  CHECK((read() == records));
}

TEST_CASE("a record that is malformed is refused, wherever it is cut") {
  const std::string json = record::encode(record::JobDefined{
      "a", "\"\\\n", "", {{"k", {Value::List{{true}, {1e-5}, {}, {"x"}, {int64_t{-1}}}}}}});
  for (size_t size = 0; size < json.size(); ++size) {
    CAPTURE(size);
    CHECK_THROWS(record::decode(json.substr(0, size)));
  }
  CHECK_THROWS(record::decode(R"({"job":"a","step":1.5,"type":"point"})"));
  CHECK_THROWS(record::decode(R"({"type":"return","x":)" + std::string(100'000, '[')));
}

TEST_CASE("numbers come back bit for bit") {
  using Limits = std::numeric_limits<double>;
  std::vector<double> numbers{-0.0,
                              1.0,
                              1e22,
                              Limits::denorm_min(),
                              Limits::max(),
                              Limits::infinity(),
                              -Limits::infinity(),
                              Limits::quiet_NaN(),
                              -Limits::quiet_NaN()};
  std::mt19937_64 random(1);
  std::generate_n(std::back_inserter(numbers), 5000,
                  [&] { return std::bit_cast<double>(random()); });
  for (const double number : numbers) {
    const auto back = round_trip(record::Reached{"a", {1, 2, {{"loss", number}}}});
    REQUIRE(std::bit_cast<uint64_t>(back.point.metrics.at("loss")) ==
            std::bit_cast<uint64_t>(number));
  }
}

TEST_CASE("settings keep their types") {
  const Settings::Entries settings{
      {"hidden", {}},
      {"flag", {true}},
      {"seed", {std::numeric_limits<int64_t>::max()}},
      {"whole real", {1.0}},
      {"infinite", {std::numeric_limits<double>::infinity()}},
      {"text", {"1.10\n\"x\""}},
      {"list", {Value::List{{int64_t{1}}, {Value::List{{0.5}}}}}},
  };
  CHECK(round_trip(record::BaseDefined{"b", settings}).settings == settings);
}

TEST_CASE("text that is not UTF-8 is repaired") {
  const JobOutcome outcome = failed(std::string("a\0b\xff\xc3\xa9\n", 7));
  CHECK(round_trip(record::Ended{"a", outcome}).outcome.error == "a\ufffdb\ufffd\u00e9\n");
}

TEST_CASE("unknown fields and types of event are passed over") {
  const auto event = record::decode(R"({"type":"return","job":"a","why":[1]})");
  CHECK(std::get<record::Returned>(event.value()).job == "a");
  CHECK_FALSE(record::decode(R"({"type":"forecast"})").has_value());
  CHECK_THROWS(record::decode(R"({"type":"return"})"));
}

}  // namespace packrun::test
