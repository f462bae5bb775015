#include "runner/cli/doctor/checks.h"
#include "runner/node/code_copies.h"
#include "runner/support/errors.h"
#include "runner/support/python.h"

namespace packrun::doctor {

Check check_python() {
  Check check;
  try {
    const std::string empty_folder = temporary_code_folder("");
    const UsersCode code{empty_folder, empty_folder};
    users_code() = code;
    ValidationClient().describe_host();
    check.message = python_interpreter() + " runs the worker, with";
    for (const std::string& package : imported_packages(code)) {
      if (package.starts_with("python==") || package.starts_with("torch==")) {
        check.message += ' ' + package;
      }
    }
  } catch (const SetupError& error) {
    check = {Verdict::warning, error.what(), "only manifests that name Python code need it"};
  }
  users_code().reset();
  return check;
}

}  // namespace packrun::doctor
