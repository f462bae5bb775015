// Preloaded, it makes every file system one of those on which flock fails.
#include <cerrno>

extern "C" __attribute__((visibility("default"))) int flock(int /*descriptor*/, int /*operation*/) {
  errno = ENOLCK;
  return -1;
}
