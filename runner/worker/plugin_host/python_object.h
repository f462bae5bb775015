// Calls into the interpreter that has loaded this worker. python/packrun/_worker/plugin.py answers.
#pragma once

#include <packrun/tensors.h>

#include <cstdint>
#include <nlohmann/json.hpp>

namespace packrun::worker {

/// An object of that module. Python's errors are thrown as SettingError, or as CaptureError if the
/// job must start again eagerly.
class PythonObject {
 public:
  struct Answer {
    nlohmann::json value;
    sdk::Tensors tensors;
  };

  /// `kind` is "dataset", "reader" or "job".
  PythonObject(const char* kind, const nlohmann::json& arguments);
  PythonObject(const PythonObject&) = delete;
  PythonObject& operator=(const PythonObject&) = delete;
  ~PythonObject();

  int64_t number() const { return number_; }

  /// For a method that runs the user's code. This thread must have the turn.
  Answer run(const char* method, const nlohmann::json& arguments = {},
             const sdk::Tensors& tensors = {}) const;
  /// For one that runs none, on any thread.
  Answer ask(const char* method, const nlohmann::json& arguments = {},
             const sdk::Tensors& tensors = {}) const;

 private:
  int64_t number_;
};

/// The line of the user's code that this thread is in, such as " (net.py:12)", or nothing.
std::string current_python_line();

}  // namespace packrun::worker
