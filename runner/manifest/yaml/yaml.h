// A strict reading of YAML. Scalars stay text: the type of a key decides how its text is read.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runner/manifest/yaml/diagnostic_sink.h"

namespace packrun::manifest {

struct Node;
/// An alias shares its anchor's node.
using NodePtr = std::shared_ptr<const Node>;

struct Member {
  std::string key;
  Place place;  ///< of the key
  NodePtr value;
  bool merged = false;  ///< it came through "<<"
  bool is_quoted = false;
};

struct Node {
  enum class Kind : uint8_t {
    missing,  ///< nothing after "key:"
    null,     ///< "null" or "~"
    scalar,
    list,
    mapping,
    invalid,  ///< stands for something whose error has been reported
  };

  Kind kind = Kind::invalid;
  Place place;
  std::string text;
  std::string matched_file;  ///< absolute; set for a scalar that a glob made
  std::vector<NodePtr> items;
  std::vector<Member> members;  ///< with distinct keys, and merges done
  bool is_quoted = false;       ///< or otherwise marked as text, which matters only to Python

  /// Null if there is no such member.
  const Member* find(std::string_view key) const;
};

using Kind = Node::Kind;

NodePtr make_node(Kind kind, Place place, std::string text = "");

/// Where one value may stand for a list of it.
inline std::vector<NodePtr> items_of(const NodePtr& node) {
  return node->kind == Kind::list ? node->items : std::vector{node};
}

/// What arrived, for a message: "'abc'", "a list", "no value".
std::string describe(const Node& node);

/// "'KEY' must be EXPECTED, but is ...", at the node.
ManifestError wrong_value(const Node& node, std::string_view key, const std::string& expected,
                          std::string suggestion = "");

/// Parses the one document in `text`, within the bounds of limits.h. Reports what leaves the rest
/// readable, such as a key given twice, and throws ManifestError for the rest.
NodePtr parse_yaml(std::string_view text, bool on_command_line, DiagnosticSink& sink);

}  // namespace packrun::manifest
