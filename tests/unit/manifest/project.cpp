#include "tests/unit/manifest/project.h"

#include <algorithm>

namespace packrun::test {
namespace {

Parameter integers(const char* name, const Value& default_value) {
  return {.name = name,
          .type = ValueType::integer,
          .is_list = default_value.is<Value::List>(),
          .default_value = default_value,
          .minimum = 0};
}

PluginDescription describe(const std::string& file_name) {
  if (file_name.ends_with("mlp.so")) {
    return {.parameters = {
                integers("hidden", {Value::List{Value{256}}}),
                {.name = "activation", .default_value = {"relu"}, .choices = {"relu", "tanh"}},
                {.name = "note"}}};
  }
  if (file_name == "convnet.so") {
    return {.parameters = {integers("hidden", {Value::List{Value{120}, Value{84}}}),
                           integers("kernel", {5})}};
  }
  if (file_name == "synthetic.so") {
    return {
        .kind = PluginKind::dataset,
        .parameters = {integers("train", {0}), integers("test", {0}), integers("classes", {10})}};
  }
  if (file_name == "npy.so") {
    return {.kind = PluginKind::dataset,
            .parameters = {{.name = "train.path", .type = ValueType::path},
                           {.name = "train.x",
                            .help = "the inputs",
                            .type = ValueType::path,
                            .required = true,
                            .text_if_set = "train.path"},
                           {.name = "test.x", .type = ValueType::path}}};
  }
  return {.error = "it is not a shared library"};
}

}  // namespace

Project::Project() {
  for (const char* file : {"plugins/mlp.so", "plugins/convnet.so", "plugins/synthetic.so",
                           "plugins/npy.so", "plugins/broken.so", "a.npy", "b.npy"}) {
    folder.write(file, "");
  }
}

Manifest Project::load(const std::string& text, const Texts& overrides) {
  return load_file(folder.write("study.yaml", text), overrides);
}

Manifest Project::load_file(const std::filesystem::path& file, const Texts& overrides) {
  return load_manifest(
      {file,
       overrides,
       {folder.path() / "plugins"},
       [&](const std::filesystem::path& plugin, std::optional<double> /*hang_timeout*/) {
         described.push_back(plugin);
         return describe(plugin.filename());
       }});
}

std::vector<Job> Project::jobs(const std::string& text, const Texts& overrides) {
  Manifest manifest = load(text, overrides);
  REQUIRE_MESSAGE(!has_errors(manifest.diagnostics), printed(manifest), text);
  return std::move(manifest.jobs);
}

Job Project::job(const std::string& keys, const Texts& overrides) {
  const std::vector<Job> all = jobs(with_job(keys), overrides);
  REQUIRE(all.size() == 1);
  return all.front();
}

void Project::refuses(const std::string& text, const Texts& parts, const Texts& overrides) {
  const Manifest manifest = load(text, overrides);
  const std::string output = printed(manifest);
  INFO(text.substr(0, 500), "\n", output);
  CHECK(manifest.diagnostics.size() == 1);
  CHECK(has_errors(manifest.diagnostics));
  for (const std::string& part : parts) {
    CHECK_MESSAGE(output.find(part) != std::string::npos, "it lacks: ", part);
  }
}

std::string printed(const Manifest& manifest) {
  std::string text;
  for (const Diagnostic& diagnostic : manifest.diagnostics) {
    text += to_string(diagnostic) + "\n";
  }
  return text;
}

std::string column(const std::vector<Job>& jobs, const std::string& key) {
  std::string text;
  for (const Job& job : jobs) {
    text += text.empty() ? "" : " ";
    text += job.settings.has(key) ? display_text(job.settings.at(key)) : "-";
  }
  return text;
}

}  // namespace packrun::test
