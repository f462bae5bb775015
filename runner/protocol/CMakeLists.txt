packrun_library(protocol
  SOURCES channel.cpp codec.cpp run_directory.cpp sharing_keys.cpp whereabouts.cpp
  PUBLIC packrun_support packrun_schedulers)
