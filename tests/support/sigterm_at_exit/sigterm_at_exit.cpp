// Preloaded, it gives a process the SIGTERM that a launcher sends to the ranks that leave last.
#include <csignal>

namespace {

__attribute__((destructor)) void raise_sigterm() {
  std::raise(SIGTERM);
}

}  // namespace
