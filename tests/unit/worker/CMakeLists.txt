packrun_unit_test(worker
  SOURCES pace_test.cpp sample_order_test.cpp umpire_test.cpp
  LIBRARIES packrun_worker_logic)
