#include "runner/worker/plugin_host/stamp.h"

#include <elf.h>
#include <fmt/format.h>

#include <optional>
#include <stdexcept>

#include "formats/mapped_file.h"

namespace packrun::worker {
namespace {

/// Throws formats::FormatError if the file ends too soon.
std::optional<PackrunStamp> find_stamp(std::string_view elf) {
  const auto at = [&](uint64_t offset) { return formats::ByteReader(elf, offset); };
  const auto header = at(0).read<Elf64_Ehdr>();
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shnum == 0) {
    return std::nullopt;
  }
  const auto section = [&](size_t index) {
    return at(header.e_shoff + index * sizeof(Elf64_Shdr)).read<Elf64_Shdr>();
  };
  const uint64_t names = section(header.e_shstrndx).sh_offset;
  // With its terminator, so that a longer name does not match.
  constexpr std::string_view kName(PACKRUN_STAMP_SECTION, sizeof PACKRUN_STAMP_SECTION);
  for (size_t index = 0; index < header.e_shnum; ++index) {
    if (elf.substr(at(names + section(index).sh_name).position()).starts_with(kName)) {
      return at(section(index).sh_offset).read<PackrunStamp>();
    }
  }
  return std::nullopt;
}

std::string libtorch_of(const PackrunStamp& stamp) {
  return fmt::format("{}.{}.{}{}", stamp.torch_major, stamp.torch_minor, stamp.torch_patch,
                     stamp.cxx11_abi != 0 ? "" : " with the old C++ ABI");
}

}  // namespace

PackrunStamp check_stamp(const std::filesystem::path& plugin, const PackrunStamp& host) {
  const formats::Bytes file = formats::map_file(plugin);
  if (!file.text().starts_with(ELFMAG)) {
    throw std::runtime_error(plugin.string() + " is not a plugin: it is not a shared library");
  }
  std::optional<PackrunStamp> stamp;
  try {
    stamp = find_stamp(file.text());
  } catch (const formats::FormatError&) {
    throw std::runtime_error(plugin.string() + " is cut short or damaged: rebuild it");
  }
  if (!stamp) {
    throw std::runtime_error(
        fmt::format("{} is not a plugin: it was built without PACKRUN_MODEL or PACKRUN_DATASET",
                    plugin.string()));
  }
  if (stamp->abi_major != host.abi_major || stamp->abi_minor > host.abi_minor) {
    throw std::runtime_error(fmt::format(
        "{} was built for plugin ABI {}.{}, and this packrun has {}.{}: rebuild it "
        "against this packrun, or use a newer packrun",
        plugin.string(), stamp->abi_major, stamp->abi_minor, host.abi_major, host.abi_minor));
  }
  if (libtorch_of(*stamp) != libtorch_of(host)) {
    throw std::runtime_error(
        fmt::format("{} was built on LibTorch {}, and this packrun runs on {}: rebuild it",
                    plugin.string(), libtorch_of(*stamp), libtorch_of(host)));
  }
  return *stamp;
}

}  // namespace packrun::worker
