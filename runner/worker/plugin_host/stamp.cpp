#include "runner/worker/plugin_host/stamp.h"

#include <elf.h>
#include <fmt/format.h>

#include <cstring>
#include <optional>
#include <stdexcept>

#include "formats/mapped_file.h"

namespace packrun::worker {
namespace {

class ElfFile {
 public:
  explicit ElfFile(const std::filesystem::path& path)
      : path_(path), bytes_(formats::map_file(path)) {}

  std::optional<PackrunStamp> stamp() const {
    if (!bytes_.text().starts_with(ELFMAG)) {
      throw std::runtime_error(
          fmt::format("{} is not a plugin: it is not a shared library", path_.string()));
    }
    const auto header = read<Elf64_Ehdr>(0);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shnum == 0) {
      return std::nullopt;
    }
    const auto section = [&](size_t index) {
      return read<Elf64_Shdr>(header.e_shoff + index * sizeof(Elf64_Shdr));
    };
    const Elf64_Shdr names = section(header.e_shstrndx);
    // With its terminator, so that a longer name does not match.
    constexpr std::string_view kName(PACKRUN_STAMP_SECTION, sizeof PACKRUN_STAMP_SECTION);
    for (size_t index = 0; index < header.e_shnum; ++index) {
      const Elf64_Shdr candidate = section(index);
      if (from(names.sh_offset + candidate.sh_name, 0).starts_with(kName)) {
        return read<PackrunStamp>(candidate.sh_offset);
      }
    }
    return std::nullopt;
  }

 private:
  std::string_view from(uint64_t offset, size_t least_size) const {
    const std::string_view all = bytes_.text();
    if (offset > all.size() || all.size() - offset < least_size) {
      throw std::runtime_error(
          fmt::format("{} is cut short or damaged: rebuild it", path_.string()));
    }
    return all.substr(offset);
  }

  template <typename T>
  T read(uint64_t offset) const {
    T value;
    std::memcpy(&value, from(offset, sizeof value).data(), sizeof value);
    return value;
  }

  std::filesystem::path path_;
  formats::Bytes bytes_;
};

std::string libtorch_of(const PackrunStamp& stamp) {
  return fmt::format("{}.{}.{}{}", stamp.torch_major, stamp.torch_minor, stamp.torch_patch,
                     stamp.cxx11_abi != 0 ? "" : " with the old C++ ABI");
}

}  // namespace

PackrunStamp check_stamp(const std::filesystem::path& plugin, const PackrunStamp& host) {
  const std::optional<PackrunStamp> stamp = ElfFile(plugin).stamp();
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
