// `from` and `after`: how the entries of a manifest depend on each other.
#pragma once

#include <string>
#include <vector>

#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

struct Entry;

/// A name under `from` or `after`.
struct Link {
  std::string name;
  Place place;
  /// Those of that name, which all come earlier. None if the link has an error.
  std::vector<const Entry*> entries;
};

/// A name, or a list of names. One that cannot be read is reported, and becomes an empty name.
std::vector<Link> read_links(const Member& member, DiagnosticSink& sink);

/// Moves each entry behind those that it names, and fills in their links. Reports unknown names
/// and cycles. Throws ManifestError if the children come to too many jobs.
void link_entries(std::vector<Entry>& entries, DiagnosticSink& sink);

}  // namespace packrun::manifest
