packrun_unit_test(coordinator
  SOURCES devices_test.cpp gpu_audit_test.cpp halving_test.cpp pipeline_test.cpp protocol_test.cpp
          winner_test.cpp
  LIBRARIES packrun_coordinator)
