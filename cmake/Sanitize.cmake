# The build of scripts/sanitize. Only the code without LibTorch is meant to be built here.

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=undefined)
add_compile_options(-O0 -g1 ${sanitizers})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})
