# libFuzzer targets, which scripts/fuzz builds and runs. Any other build only compiles them, so
# that they keep up with the code.

# packrun_fuzzer(NAME LIBRARIES target... SEEDS pattern...)
# Makes fuzz_NAME from NAME.cpp. The patterns, from the project root, name its first inputs.
function(packrun_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;SEEDS")
  if(PACKRUN_FUZZ)
    add_executable(fuzz_${name} ${name}.cpp)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    list(TRANSFORM arg_SEEDS PREPEND ${PROJECT_SOURCE_DIR}/)
    file(GLOB seeds ${arg_SEEDS})
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/corpus/${name})
    file(COPY ${seeds} DESTINATION ${PROJECT_BINARY_DIR}/corpus/${name})
  else()
    add_library(fuzz_${name} OBJECT ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE -O0)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
endfunction()

set(samples tests/unit/formats/samples)
packrun_fuzzer(csv LIBRARIES packrun_csv SEEDS tests/fuzz/seeds/*.csv)
packrun_fuzzer(idx LIBRARIES packrun_formats SEEDS ${samples}/*.idx*)
if(PACKRUN_IMAGES)
  packrun_fuzzer(image LIBRARIES packrun_images SEEDS ${samples}/*.jpg ${samples}/*.png)
endif()
packrun_fuzzer(npy LIBRARIES packrun_formats SEEDS ${samples}/*.npy)
packrun_fuzzer(npz LIBRARIES packrun_formats SEEDS ${samples}/*.npz)
packrun_fuzzer(safetensors LIBRARIES packrun_formats SEEDS ${samples}/*.safetensors)
packrun_fuzzer(tokens LIBRARIES packrun_formats SEEDS ${samples}/*.npy tests/fuzz/seeds/*.csv)
packrun_fuzzer(torch_save LIBRARIES packrun_formats SEEDS ${samples}/*.pt ${samples}/*.ckpt)

packrun_fuzzer(pt2 LIBRARIES packrun_pt2 SEEDS tests/unit/exported/samples/*.pt2)
if(PACKRUN_FUZZ)
  # One more seed holds a sample's JSON documents, out of reach of the zip's checksums.
  file(ARCHIVE_EXTRACT INPUT ${PROJECT_SOURCE_DIR}/tests/unit/exported/samples/torch-2.14.pt2)
  set(seed ${PROJECT_BINARY_DIR}/corpus/pt2/documents)
  file(WRITE ${seed} "")
  foreach(entry models/model data/weights/model_weights_config
                data/constants/model_constants_config extra/packrun)
    file(READ ${CMAKE_CURRENT_BINARY_DIR}/archive/${entry}.json document)
    string(REPLACE [=["guards_code": []]=]
                   [=["guards_code": ["max(1, L['x'].size()[0] // 2)*-3 % 2.5 < 2**7 or not 0"]]=]
                   document "${document}")
    file(APPEND ${seed} "${document}\n")
  endforeach()
endif()
