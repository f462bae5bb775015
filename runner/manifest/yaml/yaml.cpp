#include "runner/manifest/yaml/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <sstream>

#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/source_text.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {
namespace {

namespace yaml_cpp = YAML::ErrorMsg;

using Lines = std::vector<std::string_view>;

// Empty if there is no such line.
std::string_view line_of(const Lines& lines, int number) {
  return number >= 1 && number <= std::ssize(lines) ? lines[static_cast<size_t>(number) - 1] : "";
}

// The column of a colon that was meant to end the line's key, or 0.
int colon_without_space(std::string_view line) {
  const size_t start = line.find_first_not_of(" -");
  const size_t colon = line.find_first_of(":# ", start);
  const bool found = colon != std::string::npos && line[colon] == ':' && colon + 1 < line.size() &&
                     line[colon + 1] != ' ';
  return found ? static_cast<int>(colon) + 1 : 0;
}

// The last line up to `last` whose value opens a quote that it does not close.
std::optional<Place> open_quote(const Lines& lines, int last) {
  std::optional<Place> place;
  for (int number = 1; number <= last; ++number) {
    const std::string_view line = line_of(lines, number);
    const size_t quote = std::min(line.find(": \""), line.find(": '"));
    if (quote < line.find('#') && line.find(line[quote + 2], quote + 3) == std::string::npos) {
      place = {number, static_cast<int>(quote) + 3};
    }
  }
  return place;
}

/// Turns yaml-cpp's `complaint` at `place` into the error that most likely caused it.
/// `unfinished` is the list or mapping that it was reading, if any.
ManifestError explain_syntax_error(std::string_view text, Place place, const std::string& complaint,
                                   const Node* unfinished) {
  const Lines lines = lines_of(text);
  const std::string_view line = line_of(lines, place.line);
  const bool is_of_escape = complaint == yaml_cpp::INVALID_HEX ||
                            complaint.starts_with(yaml_cpp::INVALID_ESCAPE) ||
                            complaint.starts_with(yaml_cpp::INVALID_UNICODE);
  if (const size_t tab = line.find('\t'); !is_of_escape && tab < line.find_first_not_of(" \t")) {
    return {{place.line, static_cast<int>(tab) + 1},
            "this line is indented with a tab, which YAML does not allow",
            "indent with spaces"};
  }
  const std::string message = "this is not valid YAML: ";
  if (line.starts_with("```")) {
    return {place, message + "it is the fence of a Markdown code block", "remove both ``` lines"};
  }
  for (int number = 1; number <= place.line; ++number) {
    const std::string_view earlier = line_of(lines, number);
    if (const size_t slashes = earlier.find("// ");
        slashes != std::string::npos && slashes == earlier.find_first_not_of(" \t")) {
      return {
          {number, static_cast<int>(slashes) + 1}, message + "'//' starts no comment", "write '#'"};
    }
  }
  if (const auto quote = open_quote(lines, place.line)) {
    return {*quote, message + "this quote is not closed on its line", "close it"};
  }
  if (complaint.starts_with(yaml_cpp::UNKNOWN_ANCHOR) || complaint == yaml_cpp::ALIAS_NOT_FOUND ||
      complaint == yaml_cpp::CHAR_IN_ALIAS) {
    return {place, message + "'*' starts an alias, and no anchor above has this name",
            "define it first with '&NAME'; a pattern that starts with '*' needs quotes"};
  }
  if (is_of_escape) {
    return {place, message + "between double quotes, a backslash starts an escape",
            "use single quotes, and '/' between folders"};
  }
  if (complaint == yaml_cpp::END_OF_MAP_FLOW || complaint == yaml_cpp::END_OF_SEQ_FLOW) {
    if (line.find("${") != std::string::npos) {
      return {place, message + "inside {...} or [...], a path with ${VAR} needs quotes",
              "write it as \"${VAR}/file\""};
    }
    const std::string closer = complaint == yaml_cpp::END_OF_MAP_FLOW ? "'}'" : "']'";
    return {unfinished != nullptr ? unfinished->place : place,
            message + "this bracket needs a ',' or its " + closer + " before " + describe(place) +
                ", column " + std::to_string(place.column),
            "close it, or put text that holds brackets, commas or colons in quotes"};
  }
  for (const int number : {place.line, place.line - 1}) {
    const std::string_view suspect = line_of(lines, number);
    if (const int column = colon_without_space(suspect)) {
      return {{number, column}, message + "this ':' does not end a key", "put a space after it"};
    }
    if (const size_t dash = std::min(suspect.find("–"), suspect.find("—"));
        dash != std::string::npos && dash == suspect.find_first_not_of(' ')) {
      return {{number, static_cast<int>(dash) + 1},
              message + "this is a long dash",
              "an item of a list starts with '- '"};
    }
  }
  if (complaint == yaml_cpp::END_OF_MAP || complaint == yaml_cpp::END_OF_SEQ) {
    return {place, message + "this does not line up with what is above it",
            "indent a mapping's keys alike, and a list's dashes alike"};
  }
  return {place, message + (complaint == yaml_cpp::MAP_VALUE ? "a ':' cannot be here" : complaint),
          "check the indentation here and on the line before; text that holds ': ' needs quotes"};
}

constexpr std::string_view kPlainTag = "?";
constexpr std::string_view kQuotedTag = "!";
// Long text counts as several values, so that aliases cannot multiply it either.
constexpr size_t kBytesPerValue = 64;

ManifestError too_deep(Place place) {
  return {place, fmt::format("the nesting is deeper than the limit of {} levels", kMaxDepth)};
}

// yaml-cpp scans what is in brackets to its end, at hundreds of bytes for each item, before its
// first event. The margin on depth is for brackets in text and comments, which this count includes.
void refuse_too_much(std::string_view text) {
  size_t open = 0;
  size_t items = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[' || text[i] == '{') {
      ++open;
    } else if ((text[i] == ']' || text[i] == '}') && open > 0) {
      --open;
    }
    if (open > 1000 * kMaxDepth) {
      throw too_deep(place_at(text, i));
    }
    if (text[i] == (open > 0 ? ',' : '\n') && ++items > kMaxWrittenItems) {
      throw ManifestError{
          place_at(text, i),
          fmt::format("this takes the manifest past the limit of {} lines and items",
                      kMaxWrittenItems),
          "write similar jobs as a sweep, and a long axis as a range"};
    }
  }
}

// Inside brackets yaml-cpp ends a text at any '?', where YAML gives only a lone one a meaning. No
// manifest holds this character, which stands for the others while it scans.
constexpr char kHiddenQuestionMark = '\x1e';

std::string with_hidden_question_marks(std::string text) {
  for (size_t at = text.find('?'); at != std::string::npos; at = text.find('?', at + 1)) {
    const bool starts_word =
        at == 0 || std::string_view(" \n[{,").find(text[at - 1]) != std::string::npos;
    if (!starts_word || (text[at + 1] != ' ' && text[at + 1] != '\n')) {
      text[at] = kHiddenQuestionMark;
    }
  }
  return text;
}

// Word processors and web pages curl quotes, which YAML takes for part of the text.
std::string without_curly_quotes(const std::string& text, Place place) {
  constexpr std::array<std::string_view, 5> kQuotes{"“", "”", "„", "‘", "’"};
  constexpr size_t kLength = kQuotes[0].size();
  const auto is_quote = [&](size_t offset) {
    return std::ranges::find(kQuotes, std::string_view(text).substr(offset, kLength)) !=
           kQuotes.end();
  };
  if (!is_quote(0)) {
    return text;
  }
  if (text.size() < 2 * kLength || !is_quote(text.size() - kLength)) {
    throw ManifestError{place, "curly quotes do not quote text in YAML",
                        "use straight quotes: \"...\""};
  }
  return text.substr(kLength, text.size() - 2 * kLength);
}

/// A node, and how large it is with its aliases expanded.
struct Subtree {
  NodePtr node;
  size_t values = 1;
  size_t depth = 0;
};

class TreeBuilder : public YAML::EventHandler {
 public:
  /// The parser gets `text` after a prefix of so many characters.
  TreeBuilder(std::string_view text, int prefix, bool on_command_line, DiagnosticSink& sink)
      : text_(text), prefix_(prefix), on_command_line_(on_command_line), sink_(sink) {}

  NodePtr root() const { return root_ ? root_ : make_node(Kind::missing, {}); }

  void OnDocumentStart(const YAML::Mark& mark) override { document_start_ = mark; }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const std::string_view rest = text_from(mark);
    if (root_ && rest.empty()) {
      return;  // a last "---" with nothing after it
    }
    refuse_second_document();
    // The mark of an absent value is that of whatever follows it.
    const std::string word(rest.substr(0, rest.find_first_of(" \n,]}")));
    if (word == "~" || lower_case(word) == "null") {
      add({make_node(Kind::null, place_of(mark), word)}, anchor);
    } else {
      const bool has_key = !open_.empty() && open_.back().key;
      add({make_node(Kind::missing, has_key ? open_.back().key->place : place_of(mark))}, anchor);
    }
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) {
      throw ManifestError{place_of(mark),
                          "this alias is inside its own anchor, which makes a cycle"};
    }
    aliased_values_ += target->second.values;
    if (aliased_values_ > kMaxAliasedValues) {
      throw ManifestError{
          place_of(mark),
          fmt::format("aliases expand to more than the limit of {} values", kMaxAliasedValues),
          "put what jobs share under 'defaults' or 'datasets'"};
    }
    if (open_.size() + target->second.depth > kMaxDepth) {
      throw too_deep(place_of(mark));
    }
    add(target->second, YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& scanned) override {
    refuse_second_document();
    std::string value = scanned;
    std::ranges::replace(value, kHiddenQuestionMark, '?');
    const Place place = place_of(mark);
    // yaml-cpp lets the end of the file close a quote.
    if (const std::string_view rest = text_from(mark);
        (rest.starts_with('"') || rest.starts_with('\'')) &&
        rest.find(rest[0], 1) == std::string_view::npos) {
      throw ManifestError{place, "this quote is never closed"};
    }
    const Kind kind = accepts_tag(tag, place) ? Kind::scalar : Kind::invalid;
    if (is_rest_of_number(mark, value)) {
      throw ManifestError{place,
                          "the comma before " + in_quotes(value) + " starts a new item of the list",
                          "write a number as 0.01 or 20_000, or put a space after the comma"};
    }
    Node node{kind, place, tag == kPlainTag ? without_curly_quotes(value, place) : value};
    node.is_quoted = tag == kQuotedTag || tag.ends_with(":str") || node.text != value;
    add({std::make_shared<Node>(std::move(node)), 1 + value.size() / kBytesPerValue}, anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, place_of(mark), tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::mapping, place_of(mark), tag, anchor);
  }
  void OnMapEnd() override { close(); }

  Place place_in_text(const YAML::Mark& mark) const {
    return {mark.line + 1, mark.column + 1 - (mark.line == 0 ? prefix_ : 0)};
  }
  Place place_of(const YAML::Mark& mark) const {
    return on_command_line_ ? kCommandLine : place_in_text(mark);
  }

  /// The innermost list or mapping that has not ended.
  const Node* unfinished() const { return open_.empty() ? nullptr : &open_.back().node; }

 private:
  struct Collection {
    Node node;
    YAML::anchor_t anchor;
    Subtree size;
    NodePtr key;  ///< read, and waiting for its value
    std::map<std::string, Place> keys;
    std::vector<NodePtr> merged;
  };

  std::string_view text_from(const YAML::Mark& mark) const {
    return text_.substr(std::min(static_cast<size_t>(mark.pos - prefix_), text_.size()));
  }

  // [0,01] and [20,000] are each two numbers to YAML, which nobody means.
  bool is_rest_of_number(const YAML::Mark& mark, const std::string& value) const {
    const std::string_view before = text_.substr(0, text_.size() - text_from(mark).size());
    return !open_.empty() && open_.back().node.kind == Kind::list && before.ends_with(',') &&
           value.size() > 1 && value[0] == '0' &&
           value.find_first_not_of("0123456789") == std::string::npos;
  }

  void refuse_second_document() const {
    if (!root_) {
      return;
    }
    if (text_from(document_start_).starts_with("---")) {
      throw ManifestError{place_of(document_start_), "a second YAML document starts here",
                          "a manifest is one document: remove the '---', or split the file"};
    }
    throw ManifestError{place_of(document_start_),
                        "this text comes after the end of the YAML document",
                        "check its indentation, and the brackets before it"};
  }

  bool accepts_tag(const std::string& tag, Place place) {
    constexpr std::string_view kCore = "tag:yaml.org,2002:";
    const Names core_types{"str", "int", "float", "bool", "seq", "map", "python/tuple"};
    if (tag.empty() || tag == kPlainTag || tag == kQuotedTag ||
        (tag.starts_with(kCore) && std::ranges::count(core_types, tag.substr(kCore.size())) > 0)) {
      return true;
    }
    sink_.error({place, "the YAML tag " + in_quotes(tag) + " means nothing in a manifest",
                 "remove it, or put text that starts with '!' in quotes"});
    return false;
  }

  void open(Kind kind, Place place, const std::string& tag, YAML::anchor_t anchor) {
    refuse_second_document();
    if (open_.size() >= kMaxDepth) {
      throw too_deep(place);
    }
    accepts_tag(tag, place);
    open_.push_back({.node = {.kind = kind, .place = place}, .anchor = anchor});
  }

  void close() {
    Collection collection = std::move(open_.back());
    open_.pop_back();
    // A mapping's own keys win over merged ones, and an earlier merge over a later.
    for (const NodePtr& source : collection.merged) {
      for (const Member& member : source->members) {
        if (collection.keys.emplace(member.key, member.place).second) {
          collection.node.members.emplace_back(member).merged = true;
        }
      }
    }
    add({std::make_shared<Node>(std::move(collection.node)), collection.size.values,
         collection.size.depth + 1},
        collection.anchor);
  }

  void add(const Subtree& subtree, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      anchors_[anchor] = subtree;
    }
    if (open_.empty()) {
      root_ = subtree.node;
      return;
    }
    Collection& parent = open_.back();
    parent.size.values += subtree.values;
    parent.size.depth = std::max(parent.size.depth, subtree.depth);
    if (parent.node.kind == Kind::list) {
      parent.node.items.push_back(subtree.node);
    } else if (!parent.key) {
      parent.key = subtree.node;
    } else {
      add_member(parent, *std::exchange(parent.key, nullptr), subtree.node);
    }
  }

  void add_member(Collection& mapping, const Node& key, const NodePtr& value) {
    if (key.kind != Kind::scalar && key.kind != Kind::null) {
      throw ManifestError{key.place, "a key must be text, but this is " + describe(key),
                          "put text that holds brackets or braces in quotes"};
    }
    if (key.text == "<<") {
      for (const NodePtr& source : items_of(value)) {
        if (source->kind != Kind::mapping) {
          throw ManifestError{key.place, "'<<' merges mappings, but was given " + describe(*source),
                              "write it as '<<: *ANCHOR'"};
        }
        mapping.merged.push_back(source);
      }
    } else if (const auto [first, is_new] = mapping.keys.emplace(key.text, key.place); is_new) {
      mapping.node.members.push_back({key.text, key.place, value, false, key.is_quoted});
    } else {
      sink_.error(given_twice(key.text, first->second, key.place));
    }
  }

  std::string_view text_;
  int prefix_;
  bool on_command_line_;
  DiagnosticSink& sink_;
  YAML::Mark document_start_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Subtree> anchors_;  ///< each from when its node has ended
  size_t aliased_values_ = 0;
  NodePtr root_;
};

}  // namespace

const Member* Node::find(std::string_view key) const {
  const auto found = std::ranges::find(members, key, &Member::key);
  return found == members.end() ? nullptr : &*found;
}

NodePtr make_node(Kind kind, Place place, std::string text) {
  return std::make_shared<Node>(Node{.kind = kind, .place = place, .text = std::move(text)});
}

std::string describe(const Node& node) {
  switch (node.kind) {
    case Kind::missing:
      return "empty";
    case Kind::null:
      return "null";
    case Kind::list:
      return node.items.empty() ? "an empty list" : "a list";
    case Kind::mapping:
      return node.members.empty() ? "an empty mapping" : "a mapping";
    default:
      return in_quotes(node.text);
  }
}

ManifestError wrong_value(const Node& node, std::string_view key, const std::string& expected,
                          std::string suggestion) {
  if (node.kind == Kind::missing) {
    return {node.place, fmt::format("{} has no value; it must be {}", in_quotes(key), expected),
            "give it one, or remove it"};
  }
  return {node.place,
          fmt::format("{} must be {}, but is {}", in_quotes(key), expected, describe(node)),
          std::move(suggestion)};
}

NodePtr parse_yaml(std::string_view text, bool on_command_line, DiagnosticSink& sink) {
  const std::string plain = with_plain_spaces(text);
  refuse_too_much(plain);
  // Unless it follows this, yaml-cpp keeps every token of a JSON file, in case the whole is a key.
  const std::string start = plain.starts_with('{') ? "--- " : "";
  std::istringstream stream(start + with_hidden_question_marks(plain));
  TreeBuilder builder(plain, static_cast<int>(start.size()), on_command_line, sink);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw explain_syntax_error(plain, builder.place_in_text(error.mark), error.msg,
                               builder.unfinished());
  }
  return builder.root();
}

}  // namespace packrun::manifest
