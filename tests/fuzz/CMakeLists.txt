# libFuzzer targets, which scripts/fuzz builds and runs. In any other build each is a unit test that
# reads its seeds.

if(NOT PACKRUN_FUZZ)
  packrun_library(fuzz_replay SOURCES replay/main.cpp PRIVATE packrun_formats)
endif()

# packrun_fuzzer(NAME LIBRARIES target... SEEDS pattern...)
# Makes fuzz_NAME or test_fuzz_NAME from NAME.cpp. The patterns name its first inputs.
function(packrun_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;SEEDS")
  file(GLOB seeds CONFIGURE_DEPENDS ${arg_SEEDS})
  if(PACKRUN_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    file(COPY ${seeds} DESTINATION ${PROJECT_BINARY_DIR}/corpus/${name})
  else()
    add_executable(test_fuzz_${name} ${name}.cpp)
    target_link_libraries(test_fuzz_${name} PRIVATE packrun_fuzz_replay ${arg_LIBRARIES})
    target_compile_options(test_fuzz_${name} PRIVATE ${PACKRUN_UNIT_TEST_OPTIONS})
    add_dependencies(unit_tests test_fuzz_${name})
    add_test(NAME unit.fuzz_${name} COMMAND test_fuzz_${name} ${seeds})
    set_tests_properties(unit.fuzz_${name} PROPERTIES LABELS unit TIMEOUT 300)
  endif()
endfunction()

set(samples ${PROJECT_SOURCE_DIR}/tests/unit/formats/samples)
packrun_fuzzer(csv LIBRARIES packrun_csv SEEDS seeds/*.csv)
packrun_fuzzer(idx LIBRARIES packrun_formats SEEDS ${samples}/*.idx*)
if(PACKRUN_IMAGES)
  packrun_fuzzer(image LIBRARIES packrun_images SEEDS ${samples}/*.jpg ${samples}/*.png)
endif()
packrun_fuzzer(npy LIBRARIES packrun_formats SEEDS ${samples}/*.npy)
packrun_fuzzer(npz LIBRARIES packrun_formats SEEDS ${samples}/*.npz)
packrun_fuzzer(safetensors LIBRARIES packrun_formats SEEDS ${samples}/*.safetensors)
packrun_fuzzer(tokens LIBRARIES packrun_formats SEEDS ${samples}/*.npy seeds/*.csv)
packrun_fuzzer(torch_save LIBRARIES packrun_formats SEEDS ${samples}/*.pt ${samples}/*.ckpt)

# One more seed holds a sample's JSON documents, out of reach of the zip's checksums.
set(samples ${PROJECT_SOURCE_DIR}/tests/unit/exported/samples)
file(ARCHIVE_EXTRACT INPUT ${samples}/torch-2.14.pt2)
set(seed ${CMAKE_CURRENT_BINARY_DIR}/documents)
file(WRITE ${seed} "")
foreach(entry models/model data/weights/model_weights_config
              data/constants/model_constants_config extra/packrun)
  file(READ ${CMAKE_CURRENT_BINARY_DIR}/archive/${entry}.json document)
  string(REPLACE [=["guards_code": []]=]
                 [=["guards_code": ["max(1, L['x'].size()[0] // 2)*-3 % 2.5 < 2**7 or not 0"]]=]
                 document "${document}")
  file(APPEND ${seed} "${document}\n")
endforeach()
packrun_fuzzer(pt2 LIBRARIES packrun_pt2 SEEDS ${samples}/*.pt2 ${seed})
