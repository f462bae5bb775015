add_library(sigterm_at_exit MODULE sigterm_at_exit.cpp)
