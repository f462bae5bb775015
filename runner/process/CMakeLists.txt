packrun_library(process
  SOURCES
    child_process.cpp
    cores.cpp
    signals.cpp
    waiting.cpp
    watchdog.cpp
    worker_log.cpp
    worker_pool.cpp
    worker_process.cpp
  PUBLIC packrun_protocol
  PRIVATE fmt::fmt)
