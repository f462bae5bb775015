// A stamp that packrun accepts, so that it goes on to load the library.
#include <packrun/abi.h>
#include <torch/version.h>

#include <cstddef>  // defines _GLIBCXX_USE_CXX11_ABI

extern "C" [[gnu::used, gnu::section(PACKRUN_STAMP_SECTION)]] const PackrunStamp packrun_stamp{
    PACKRUN_ABI_MAJOR,   PACKRUN_ABI_MINOR,   PACKRUN_KIND_MODEL,    TORCH_VERSION_MAJOR,
    TORCH_VERSION_MINOR, TORCH_VERSION_PATCH, _GLIBCXX_USE_CXX11_ABI};
