# The build of scripts/sanitize. Only the code without LibTorch is meant to be built here.

# The use of a null or wild pointer is left to AddressSanitizer: UBSan's checks of them are slow to
# compile. scripts/fuzz has them.
set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,pointer-overflow,vptr
               -fno-sanitize-recover=undefined)
# Here -O0 compiles no sooner, and runs far slower.
add_compile_options(-Og -g1 -fno-omit-frame-pointer ${sanitizers})
set(PACKRUN_UNIT_TEST_OPTIONS)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})
