add_library(no_flock MODULE no_flock.cpp)
