// Making batches from stored samples: picking, augmenting and normalising them in one pass.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/quad.h"
#include "runner/worker/kernels/sample_order.h"

namespace packrun::kernels {

enum class Storage { bytes, floats, integers };

/// What is done to the field "x", in this order.
struct InputTransform {
  int height = 0;  ///< of an image that is augmented
  int width = 0;
  int crop_padding = 0;
  bool flip = false;
  float divisor = 1;
  const float* mean = nullptr;  ///< one for each channel, or null
  const float* deviation = nullptr;
  int channels = 1;
  int channel_size = 1;  ///< consecutive elements that share a channel

  PACKRUN_PORTABLE bool augments() const { return crop_padding > 0 || flip; }
  PACKRUN_PORTABLE bool is_identity() const {
    return !augments() && mean == nullptr && divisor == 1;
  }
};

/// Integers stay int64, and the rest become float32.
struct FieldGather {
  const void* source = nullptr;
  void* destination = nullptr;
  Storage storage = Storage::floats;
  int elements = 0;          ///< in one sample
  int64_t batch_stride = 0;  ///< elements from one batch to the next in the destination
  bool is_input = false;
};

struct Gather {
  static constexpr int kMostFields = 16;

  SampleOrder order;
  const int64_t* first_batch = nullptr;  ///< on the device, so that a replayed graph moves on
  int batches = 1;
  int rows = 0;
  bool source_is_batch = false;  ///< the source holds just one batch, already in order
  InputTransform transform;
  int field_count = 0;
  FieldGather fields[kMostFields];  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

namespace detail {

template <typename Element>
PACKRUN_PORTABLE void transform_sample(const InputTransform& transform, uint64_t draw,
                                       const Element* __restrict__ from, float* __restrict__ to,
                                       int elements, int first, int stride) {
  if (!transform.augments() && transform.mean == nullptr) {
    const float divisor = transform.divisor;
    for (int i = first; i < elements; i += stride) {
      to[i] = static_cast<float>(from[i]) / divisor;
    }
    return;
  }
  const uint64_t offsets = 2 * static_cast<uint64_t>(transform.crop_padding) + 1;
  const int down = static_cast<int>((draw >> 1) % offsets) - transform.crop_padding;
  const int right = static_cast<int>((draw >> 1) / offsets % offsets) - transform.crop_padding;
  const bool flipped = transform.flip && (draw & 1) != 0;
  PACKRUN_ROLLED
  for (int i = first; i < elements; i += stride) {
    float value = 0;
    if (transform.augments()) {
      const int column = i % transform.width;
      const int y = i / transform.width % transform.height + down;
      const int x = (flipped ? transform.width - 1 - column : column) + right;
      if (y >= 0 && y < transform.height && x >= 0 && x < transform.width) {
        value = static_cast<float>(from[i - column + down * transform.width + x]);
      }
    } else {
      value = static_cast<float>(from[i]);
    }
    value /= transform.divisor;
    if (transform.mean != nullptr) {
      const int channel = i / transform.channel_size % transform.channels;
      value = (value - transform.mean[channel]) / transform.deviation[channel];
    }
    to[i] = value;
  }
}

template <typename Element>
PACKRUN_PORTABLE void copy_sample(const Element* __restrict__ from, Element* __restrict__ to,
                                  int elements, int first, int stride) {
  for (int i = first; i < elements; i += stride) {
    to[i] = from[i];
  }
}

PACKRUN_PORTABLE void copy_floats(const float* from, float* to, int elements, int first,
                                  int stride) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  if (elements % 4 == 0 && addresses % sizeof(Quad) == 0) {
    copy_sample(reinterpret_cast<const Quad*>(from), reinterpret_cast<Quad*>(to), elements / 4,
                first, stride);
  } else {
    copy_sample(from, to, elements, first, stride);
  }
}

}  // namespace detail

/// Where one row of the destination comes from. Working it out takes longer than copying a small
/// sample, so on a GPU one thread does it for many.
struct RowSource {
  int64_t sample;
  uint64_t draw;
};

PACKRUN_PORTABLE RowSource source_of(const Gather& gather, int batch_offset, int row) {
  const int64_t batch = *gather.first_batch + batch_offset;
  const int64_t sample = gather.order.sample_at(batch, row);
  return {gather.source_is_batch ? row : sample,
          gather.transform.augments() ? gather.order.draw_for(batch, sample) : 0};
}

/// Writes the elements `first`, `first + stride` and so on of one row of one batch.
PACKRUN_PORTABLE void gather_row(const Gather& gather, RowSource source, int batch_offset, int row,
                                 int first, int stride) {
  for (int index = 0; index < gather.field_count; ++index) {
    const FieldGather& field = gather.fields[index];
    const int64_t from = source.sample * field.elements;
    const int64_t to = batch_offset * field.batch_stride + int64_t{row} * field.elements;
    if (field.storage == Storage::integers) {
      detail::copy_sample(static_cast<const int64_t*>(field.source) + from,
                          static_cast<int64_t*>(field.destination) + to, field.elements, first,
                          stride);
      continue;
    }
    float* floats = static_cast<float*>(field.destination) + to;
    if (field.storage == Storage::bytes) {
      detail::transform_sample(gather.transform, source.draw,
                               static_cast<const uint8_t*>(field.source) + from, floats,
                               field.elements, first, stride);
    } else if (field.is_input && !gather.transform.is_identity()) {
      detail::transform_sample(gather.transform, source.draw,
                               static_cast<const float*>(field.source) + from, floats,
                               field.elements, first, stride);
    } else {
      detail::copy_floats(static_cast<const float*>(field.source) + from, floats, field.elements,
                          first, stride);
    }
  }
}

}  // namespace packrun::kernels
