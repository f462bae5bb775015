if(PACKRUN_IMAGES)
  packrun_unit_test(images SOURCES image_set_test.cpp LIBRARIES packrun_image_set)
endif()
