#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/doctor/checks.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/cluster/mpi_cluster.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/terminal.h"

namespace packrun::cli {
namespace {

using doctor::Check;
using doctor::Verdict;

struct DoctorOptions {
  std::optional<std::string> only;
  std::string output = "runs";
  bool json = false;

  bool wants(std::string_view check) const { return !only || *only == check; }
  bool wants_devices() const { return wants("libtorch") || wants("cuda") || wants("cupti"); }
};

/// By Verdict.
constexpr std::array kVerdictWords{"ok", "skipped", "warning", "failed"};
constexpr std::array kVerdictStyles{Style::green, Style::dim, Style::yellow, Style::red};

void print_check(const std::string& name, const Check& check) {
  const auto verdict = static_cast<size_t>(check.verdict);
  std::cout << Painter(STDOUT_FILENO)(kVerdictStyles.at(verdict),
                                      fmt::format("{:<9}", kVerdictWords.at(verdict)))
            << fmt::format("{:<10}{}\n", name, printable(check.message))
            << (check.advice.empty() ? "" : fmt::format("{:19}{}\n", "", printable(check.advice)))
            << std::flush;
}

ExitStatus run_checks(const DoctorOptions& options, MpiWorld& world,
                      std::optional<ValidationClient>& validator) {
  std::optional<doctor::DeviceChecks> devices;
  if (validator) {
    devices.emplace(world, *validator);
  }
  Json checks = Json::array();
  bool is_usable = true;
  const auto report = [&](const std::string& name, const std::function<Check()>& look) {
    if (!options.wants(name)) {
      return;
    }
    const Check check = look();
    is_usable = is_usable && check.verdict != Verdict::failed;
    checks.push_back({{"name", name},
                      {"status", kVerdictWords.at(static_cast<size_t>(check.verdict))},
                      {"message", check.message},
                      {"advice", check.advice}});
    if (!options.json) {
      print_check(name, check);
    }
  };
  report("libtorch", [&] { return devices.value().libtorch(); });
  report("cuda", [&] { return devices.value().cuda(); });
  report("cupti", [&] { return devices.value().cupti(); });
  report("python", doctor::check_python);
  report("mpi", [&] { return doctor::check_mpi(world); });
  report("slurm", doctor::check_slurm);
  report("storage", [&] { return doctor::check_storage(options.output); });
  if (options.json) {
    print_json({{"ok", is_usable}, {"version", PACKRUN_VERSION}, {"checks", checks}});
  }
  return is_usable ? ExitStatus::finished : ExitStatus::bad_input;
}

ExitStatus execute(const DoctorOptions& options) {
  undo_default_binding();
  std::optional<ValidationClient> validator;
  if (options.wants_devices()) {
    validator.emplace();
  }
  MpiWorld world;
  if (world.rank() != 0) {
    return validator ? static_cast<ExitStatus>(follow(world, *validator)) : ExitStatus::finished;
  }
  ExitStatus status = ExitStatus::bad_input;
  try {
    status = run_checks(options, world, validator);
  } catch (const std::exception& error) {
    print_error(error);  // here, since the other ranks must still be dismissed
  }
  std::cout.flush();
  dismiss_ranks(world, static_cast<int>(status));
  return status;
}

}  // namespace

Command doctor_command() {
  const auto options = std::make_shared<DoctorOptions>();
  std::vector<Option> list{
      {"--output DIR", &options->output, "Where results are to go; runs by default"},
      {"--only libtorch|cuda|cupti|python|mpi|slurm|storage", &options->only,
       "Make one check alone"},
      {"--json", &options->json, "Print the checks as JSON"},
  };
  std::vector<Example> examples{
      {"", "Check this host; under srun or mpirun, also the ranks"},
      {"--only storage --output runs/study", "Check the file system that a run would use"},
  };
  return {"doctor", "Check LibTorch, CUDA, Python, MPI, Slurm and the file system", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
