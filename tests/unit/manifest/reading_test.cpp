// Encodings, YAML, numbers and limits.
#include <random>

#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

const std::string kSample = R"(name: café
datasets:
  blobs:
    plugin: synthetic
    train: 100  # samples
x-small: &small {plugin: mlp, hidden: [8, 4]}
jobs:
  - name: "fit"
    model: *small
    dataset: blobs

    sweep:
      grid: {seed: {range: [0, 2]}, optimizer.lr: [1e-3, 0.01]}
)";

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string latin1(const std::string& text) {
  return replaced(text, "é", "\xe9");
}

std::string utf16(const std::string& text, bool big_endian) {
  std::string bytes;
  for (const char byte : latin1(text)) {
    bytes += big_endian ? std::string{'\0', byte} : std::string{byte, '\0'};
  }
  return bytes;
}

std::string summary(const Manifest& manifest) {
  std::string text = manifest.name;
  for (const Job& job : manifest.jobs) {
    text.append(" ").append(job.name).append(job.id);
  }
  return text + printed(manifest);
}

}  // namespace

TEST_CASE_FIXTURE(Project, "what other YAML and JSON writers give is read") {
  CHECK(job("trainable: [layers.?.bias, ?.weight, a?, 'b ? c']").settings.texts("trainable") ==
        Texts{"layers.?.bias", "?.weight", "a?", "b ? c"});
  CHECK(job("? seed : 3").id == job("seed: 3").id);
  CHECK(job("optimizer.betas: !!python/tuple [0.8, 0.9]").id ==
        job("optimizer.betas: [0.8, 0.9]").id);
  CHECK(job(R"(name: "a \" \ud83d\uDE80 \\ud83d")").name == "a \" \U0001F680 \\ud83d");
  CHECK(job(R"(name: '\ud83d\ude80')").name == R"(\ud83d\ude80)");
  refuses("{\n\t\"name\": \"\\ud83d\"\n}", {"a backslash starts an escape"});
  refuses(R"({"jobs": [{"model": "mlp", "dataset": "synthetic", "epochs": 0}]})", {":1:62:"});
}

TEST_CASE_FIXTURE(Project, "millions of items are refused before they are parsed") {
  refuses("x-all: [" + std::string(1'500'001, ',') + "]", {"lines and items"});
}

TEST_CASE_FIXTURE(Project, "a file as people save it gives the clean file's jobs") {
  const Manifest clean = load(kSample);
  REQUIRE(clean.jobs.size() == 4);
  REQUIRE(clean.name == "café");
  const std::string crlf = replaced(kSample, "\n", "\r\n");
  for (const std::string& text :
       Texts{"\ufeff" + kSample, crlf, replaced(kSample, "\n", "\r"),
             "\xff\xfe" + utf16(crlf, false), "\xfe\xff" + utf16(kSample, true),
             replaced(kSample, " ", "\u00a0"), replaced(kSample, "train", "\u200btrain"),
             replaced(kSample, "\"fit\"", "“fit”"), replaced(kSample, ": ", ":\t"),
             replaced(kSample, "- ", "-\t"), replaced(kSample, "\n\n", "\n\t\n\t# note\n"),
             replaced(kSample, "\n", " \t\n"), "---\n" + kSample + "...\n", kSample + "---\n"}) {
    CAPTURE(text);
    CHECK(summary(load(text)) == summary(clean));
  }
  CHECK(load("\xff\xfe" + utf16(crlf, false)).text == kSample);
}

TEST_CASE_FIXTURE(Project, "no other encoding is guessed") {
  refuses(latin1(kSample), {":1:10:", "not valid UTF-8"});
  refuses(utf16(kSample, false), {":1:2:", "save it as UTF-8"});
}

TEST_CASE_FIXTURE(Project, "text keeps what is between its quotes") {
  CHECK(job("name: \"a\u00a0b\tc\"").name == "a\u00a0b\tc");
  CHECK(job("name: '“a”'").name == "“a”");
  const std::string emoji("\x3d\xd8\x00\xde", 4);
  CHECK(load("\xff\xfe" + utf16(with_job("") + "name: a", false) + emoji).name == "a😀");
}

TEST_CASE_FIXTURE(Project, "JSON indented with tabs is a manifest") {
  CHECK(jobs("{\n\t\"jobs\": [\n\t\t{\"model\":\"mlp\", \"dataset\": \"synthetic\"}\n\t]\n}")
            .size() == 1);
}

TEST_CASE_FIXTURE(Project, "what cannot be read is named as the cause") {
  refuses(replaced(kSample, "    train", "\ttrain"), {":5:1:", "tab"});
  refuses(replaced(kSample, "  - name", "\t- name"), {":8:1:", "tab"});
  refuses(replaced(kSample, "  ", "\t"), {":3:1:", "tab"});
  refuses(with_job("name: “a, b”"), {":3:", "curly quotes"});
  refuses(kHead + "  - name: \"a\n    seed: 1\n", {":3:11:", "never closed"});
  refuses(kHead + "  - {seed: 1\n  - {seed: 2}\n", {":3:5:", "'}'"});
  refuses(kHead + "  - seed:1\n    epochs: 2\n", {":3:9:", "put a space after it"});
  refuses(kHead + "  - name: \"a\n  - name: \"b\"\n", {":3:11:", "not closed"});
  refuses(kHead + "  – name: a\n    seed: 1\n", {":3:3:", "long dash"});
  refuses(kHead + "  - name: a\n   seed: 1\n", {":4:4:", "line up"});
  refuses("// note\n{\n  \"jobs\": []\n}\n", {"starts no comment"});
  refuses("```yaml\n" + kSample + "```\n", {":1:1:", "Markdown"});
  refuses(with_job("seed:1"), {":3:", "a space after the colon"});
  refuses(with_job("weights: ${HOME}/a"), {":3:", "quotes"});
  refuses(with_job("sweep: {grid: {weights: {glob: *.npy}}}"), {":3:", "needs quotes"});
  refuses(with_job("weights: \"C:\\Users\\a\""), {":3:", "backslash"});
  refuses(with_job("seed: !include a.yaml"), {":3:", "'!include'"});
  refuses(std::string("PK\x03\x04", 4), {":1:3:", "control character"});
  refuses("\xff\xfe" + utf16(kSample, false) + "x", {":14:", "not valid UTF-16"});
  refuses("", {"study.yaml: error", "'jobs'", "empty"});
  refuses("# nothing\n", {"empty"});
  refuses("- {model: mlp}\n", {"a list"});
  CHECK(printed(load_file(folder.path() / "study.yml")).find("study.yaml'?") != std::string::npos);
  CHECK(printed(load_file(folder.path())).find("Is a directory") != std::string::npos);
}

TEST_CASE_FIXTURE(Project, "a key's type decides how its text is read") {
  for (const auto& [text, number] :
       std::vector<std::pair<std::string, int64_t>>{{"3e4", 30000},
                                                    {"20_000", 20000},
                                                    {"010", 10},
                                                    {"+7", 7},
                                                    {"2.0", 2},
                                                    {"1.5E3", 1500},
                                                    {"'12'", 12},
                                                    {"9223372036854775807", INT64_MAX}}) {
    CHECK(job("seed: " + text).settings.get<int64_t>("seed") == number);
  }
  CHECK(job("optimizer.lr: 1").settings.get<double>("optimizer.lr") == 1);
  CHECK(job("optimizer.lr: .5").settings.get<double>("optimizer.lr") == 0.5);
  CHECK(job("optimizer.lr: 1e\u22122").settings.get<double>("optimizer.lr") == 0.01);
  CHECK(job("name: no").name == "no");
  CHECK(job("name: 1.10").name == "1.10");
  CHECK(job("model.note: 010").settings.get<std::string>("model.note") == "010");
  CHECK_FALSE(job("shuffle: no").settings.get<bool>("shuffle"));
  CHECK(job("augment.flip: True").settings.get<bool>("augment.flip"));
  CHECK(column({job("model.hidden: 64"), job("model.hidden: []")}, "model.hidden") == "[64] []");
}

TEST_CASE_FIXTURE(Project, "numbers that do not fit are refused") {
  for (const std::string text : {"1.5", "1e-1", "-1", "0x10", "1__0", "_1", "1e19", "true", "''",
                                 "9223372036854775808", "9007199254740993.0", "+-0"}) {
    refuses(with_job("seed: " + text), {"'seed' must be a whole number"});
  }
  for (const std::string text : {"nan", ".nan", "inf", ".inf", "1e400", "1e-400", "-0.1", "1e"}) {
    refuses(with_job("optimizer.lr: " + text), {"must be a finite number", text});
  }
  refuses(kHead + "  - optimizer.lr: 0,01\n", {"no commas"});
  refuses(with_job("optimizer: {lr: 0,01}"), {"a comma ends a value"});
  refuses(with_job("sweep: {grid: {optimizer.lr: [0,01]}}"), {"the comma before '01'"});
  refuses(with_job("model.hidden: [1,024]"), {"the comma before '024'"});
  CHECK(column({job("model.hidden: [1,0,10, 08]")}, "model.hidden") == "[1,0,10,8]");
}

TEST_CASE_FIXTURE(Project, "a key given twice names both lines") {
  refuses(kHead + "  - seed: 1\n    seed: 2\n", {"'seed'", "line 3", "line 4"});
  refuses(kHead + "  - optimizer: {lr: 1}\n    optimizer.lr: 2\n", {"line 3", "line 4"});
}

TEST_CASE_FIXTURE(Project, "a key with no value is an error, and null unsets an optional key") {
  refuses(kHead + "  - epochs:\n    seed: 1\n", {":3:5:", "'epochs' has no value"});
  refuses(kHead + "  - weights:\n", {":3:5:", "'weights' has no value"});
  refuses(kHead + "  - name:\n", {"'name' has no value"});
  refuses(kHead + "  - optimizer:\n", {"has no value"});
  refuses(kHead + "  - save:\n", {"'save' has no value"});
  refuses(with_job("sweep: "), {"'sweep' has no value"});
  refuses(kHead, {":2:1:", "'jobs' has no value"});
  refuses(with_job("epochs: null"), {"'epochs'", "null"});
  CHECK(column(jobs(with_job("clip_grad_norm: 2, sweep: {grid: {clip_grad_norm: [null, 1]}}")),
               "clip_grad_norm") == "- 1");
}

TEST_CASE_FIXTURE(Project, "merges: local keys win, and the anchor is left alone") {
  const auto all = jobs(
      "x-a: &a {seed: 1, epochs: 5, optimizer: {lr: 0.5}}\n"
      "x-b: &b {seed: 2, batch_size: 8}\n" +
      kHead + R"(
  - {seed: 3, <<: *a}
  - {<<: *a}
  - {<<: [*b, *a], steps: 7, optimizer.lr: 0.25}
)");
  CHECK(column(all, "seed") == "3 1 2");
  CHECK(column(all, "epochs") == "5 5 -");
  CHECK(column(all, "optimizer.lr") == "0.5 0.5 0.25");
  refuses(with_job("<<: 3"), {"'<<'"});
}

TEST_CASE_FIXTURE(Project, "a manifest is one document") {
  refuses(with_job("") + "---\n" + with_job(""), {":4:1:", "second YAML document"});
  refuses("{jobs: []},", {"after the end"});
}

TEST_CASE_FIXTURE(Project, "limits") {
  refuses("x-a: &a [*a]\n" + with_job(""), {":1:10:", "cycle"});
  std::string multiplying = "x-0: &0 [a]\n";
  std::string deepening = multiplying;
  for (int i = 1; i < 40; ++i) {
    const std::string start = "x-" + std::to_string(i) + ": &" + std::to_string(i);
    const std::string alias = std::string("*") + std::to_string(i - 1);
    multiplying += start + " [" + alias + ", " + alias + ", " + alias + "]\n";
    deepening += start + " [" + alias + "]\n";
  }
  refuses(multiplying, {"aliases expand", "1000000"});
  refuses(deepening, {"32 levels"});
  const auto nested = [](size_t levels) {
    return with_job("") + "x-a: " + std::string(levels, '[') + std::string(levels, ']');
  };
  CHECK(jobs(nested(31)).size() == 1);
  refuses(nested(32), {"32 levels"});
  refuses(nested(4'000'000), {"32 levels"});
  refuses(std::string((16 << 20) + 1, '#'), {"16 MiB"});
}

TEST_CASE_FIXTURE(Project, "a damaged manifest gives jobs or errors, and never throws") {
  const std::string alphabet = "[]{}:,-&*!|>'\"#%<~?. \t\n0a\xc3";
  std::mt19937 random(1);
  for (size_t round = 0; round < 1000; ++round) {
    std::string text = round < kSample.size() ? kSample.substr(0, round) : kSample;
    for (size_t edits = round < kSample.size() ? 0 : 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % text.size();
      const size_t removed = random() % 4;
      text.replace(at, removed, 1, alphabet[random() % alphabet.size()]);
    }
    CAPTURE(text);
    const Manifest manifest = load(text);
    REQUIRE((has_errors(manifest.diagnostics) || !manifest.jobs.empty()));
  }
}

}  // namespace packrun::test
