packrun_unit_test(worker
  SOURCES convnet_stage_test.cpp fused_test.cpp pace_test.cpp sample_order_test.cpp umpire_test.cpp
  LIBRARIES packrun_worker_logic)
