packrun_unit_test(results
  SOURCES output_test.cpp query_test.cpp ranking_test.cpp results_file_test.cpp text_test.cpp
  LIBRARIES packrun_results)
