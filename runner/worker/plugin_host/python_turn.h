// Python's random generators and globals are the whole process's, so jobs take turns with them. A
// turn is also needed to seed LibTorch's generator. Without Python, every turn is free.
#pragma once

namespace packrun::worker {

/// A turn that a helper waits for, best before it holds capture_check_mutex() and so delays checks.
class PythonTurn {
 public:
  PythonTurn();
  PythonTurn(const PythonTurn&) = delete;
  PythonTurn& operator=(const PythonTurn&) = delete;
  ~PythonTurn();
};

/// For the driving thread, which must not wait. Helpers then let it go first.
bool try_python_turn();
void end_python_turn();

}  // namespace packrun::worker
