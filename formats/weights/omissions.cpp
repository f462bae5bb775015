#include "formats/weights/omissions.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "formats/mapped_file.h"

namespace packrun::formats {
namespace {

constexpr const char* kOmissionsEntry = "packrun.omitted";
constexpr int kOmissionsVersion = 1;

}  // namespace

Metadata metadata_for(const Omissions& omissions, const std::filesystem::path& path) {
  nlohmann::json record{
      {"version", kOmissionsVersion}, {"seed", omissions.seed}, {"tensors", omissions.checksums}};
  if (const WeightsSource& base = omissions.base; !base.path.empty()) {
    record["base"] = {
        {"path", std::filesystem::weakly_canonical(base.path).string()},
        {"relative_path", std::filesystem::proximate(base.path, path.parent_path()).string()},
        {"key", base.key},
        {"skip", base.skipped}};
  }
  return {{kOmissionsEntry, record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)}};
}

std::optional<Omissions> parse_omissions(const Bytes& file, const std::filesystem::path& path) {
  const std::string text =
      is_safetensors(file) ? parse_safetensors_metadata(file)[kOmissionsEntry] : "";
  if (text.empty()) {
    return std::nullopt;
  }
  try {
    const nlohmann::json record = nlohmann::json::parse(text);
    if (record.at("version") != kOmissionsVersion) {
      throw FormatError("it leaves out tensors in the way of a later packrun");
    }
    Omissions omissions{.seed = record.at("seed").get<uint64_t>(),
                        .checksums = record.at("tensors").get<std::map<std::string, int32_t>>()};
    if (record.contains("base")) {
      const nlohmann::json& base = record["base"];
      omissions.base = {path.parent_path() / base.at("relative_path").get<std::string>(),
                        base.at("key").get<std::string>(), base.at("skip").get<NamePatterns>()};
      if (std::error_code error; !std::filesystem::exists(omissions.base.path, error)) {
        omissions.base.path = base.at("path").get<std::string>();
      }
    }
    return omissions;
  } catch (const nlohmann::json::exception& error) {
    throw FormatError(fmt::format("its record of omitted tensors is damaged: {}", error.what()));
  }
}

std::optional<Omissions> read_omissions(const std::filesystem::path& path) {
  return parse_file(path, [&](const Bytes& file) { return parse_omissions(file, path); });
}

}  // namespace packrun::formats
