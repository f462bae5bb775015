#include "runner/manifest/yaml/frozen.h"

#include <iomanip>
#include <sstream>
#include <system_error>

#include "runner/manifest/yaml/diagnostic_sink.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

constexpr std::string_view kFormat = "packrun-frozen";
constexpr int kVersion = 1;

[[noreturn]] void refuse(const std::string& message) {
  throw manifest::ManifestError{{}, message, "submit the original manifest again"};
}

std::string read_quoted(std::istream& stream) {
  std::string text;
  stream >> std::quoted(text);
  return text;
}

}  // namespace

std::string freeze(const FrozenManifest& manifest) {
  std::ostringstream stream;
  stream << kFormat << ' ' << kVersion << "\nfile " << std::quoted(manifest.file.string()) << '\n';
  for (const auto& [name, value] : manifest.lookups.variables) {
    stream << "variable " << std::quoted(name) << ' ' << std::quoted(value) << '\n';
  }
  for (const auto& [pattern, matches] : manifest.lookups.matches) {
    for (const Path& match : matches) {
      stream << "match " << std::quoted(pattern) << ' ' << std::quoted(match.written) << ' '
             << std::quoted(match.resolved) << '\n';
    }
  }
  if (!manifest.lookups.code.empty()) {
    stream << "code " << std::quoted(manifest.lookups.code) << '\n';
  }
  stream << "text " << manifest.text.size() << '\n' << manifest.text;
  return stream.str();
}

FrozenManifest thaw(const std::filesystem::path& file) {
  std::string bytes;
  try {
    bytes = read_file(file);
  } catch (const std::system_error& error) {
    refuse(error.what());
  }
  std::istringstream stream(bytes);
  std::string word;
  int version = 0;
  if (!(stream >> word >> version) || word != kFormat) {
    refuse("this is not a frozen manifest");
  }
  if (version > kVersion) {
    refuse("this frozen manifest needs a newer packrun");
  }
  FrozenManifest manifest;
  while (stream >> word && word != "text") {
    const std::string first = read_quoted(stream);
    if (word == "file") {
      manifest.file = first;
    } else if (word == "variable") {
      manifest.lookups.variables[first] = read_quoted(stream);
    } else if (word == "code") {
      manifest.lookups.code = first;
    } else if (word == "match") {
      manifest.lookups.matches[first].push_back({read_quoted(stream), read_quoted(stream)});
    } else {
      stream.setstate(std::ios::failbit);
    }
  }
  size_t size = 0;
  if (!(stream >> size) || stream.get() != '\n' || !manifest.file.is_absolute() ||
      size != bytes.size() - static_cast<size_t>(stream.tellg())) {
    refuse("this frozen manifest is damaged, or has been edited");
  }
  manifest.text = bytes.substr(bytes.size() - size);
  return manifest;
}

}  // namespace packrun
