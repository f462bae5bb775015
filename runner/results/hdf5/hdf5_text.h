#pragma once

#include <functional>
#include <string_view>

#include "runner/results/hdf5/hdf5.h"

namespace packrun::results::hdf5 {

/// Passes each of a dataset's `count` texts of variable length to `take`, in order and as stored.
void read_texts(const Handle& dataset, size_t count,
                const std::function<void(size_t index, std::string_view text)>& take);

}  // namespace packrun::results::hdf5
