// Making batches from stored samples: picking, augmenting and normalising them in one pass.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/mixup.h"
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
  PACKRUN_PORTABLE bool only_divides() const { return !augments() && mean == nullptr; }
  PACKRUN_PORTABLE bool is_identity() const { return only_divides() && divisor == 1; }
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
  bool source_is_batch = false;          ///< the source holds just one batch, already in order
  const int32_t* source_rows = nullptr;  ///< of each sample, if the source holds others too
  InputTransform transform;
  float mixup_alpha = 0;        ///< 0 for no mixing. Fields of integers are never mixed
  float* own_shares = nullptr;  ///< gets each batch's mixup_share()
  int field_count = 0;
  FieldGather fields[kMostFields];  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

namespace detail {

/// One sample, as its random bits crop and flip it.
template <typename Element>
class TransformedSample {
 public:
  PACKRUN_PORTABLE TransformedSample(const InputTransform& transform, uint64_t draw,
                                     const Element* from)
      : transform_(transform), from_(from), flipped_(transform.flip && (draw & 1) != 0) {
    const uint64_t offsets = 2 * static_cast<uint64_t>(transform.crop_padding) + 1;
    down_ = static_cast<int>((draw >> 1) % offsets) - transform.crop_padding;
    right_ = static_cast<int>((draw >> 1) / offsets % offsets) - transform.crop_padding;
  }

  PACKRUN_PORTABLE float operator[](int i) const {
    const InputTransform& transform = transform_;
    float value = 0;
    if (transform.augments()) {
      const int column = i % transform.width;
      const int y = i / transform.width % transform.height + down_;
      const int x = (flipped_ ? transform.width - 1 - column : column) + right_;
      if (y >= 0 && y < transform.height && x >= 0 && x < transform.width) {
        value = static_cast<float>(from_[i - column + down_ * transform.width + x]);
      }
    } else {
      value = static_cast<float>(from_[i]);
    }
    value /= transform.divisor;
    if (transform.mean != nullptr) {
      const int channel = i / transform.channel_size % transform.channels;
      value = (value - transform.mean[channel]) / transform.deviation[channel];
    }
    return value;
  }

 private:
  const InputTransform& transform_;
  const Element* from_;
  bool flipped_;
  int down_ = 0;
  int right_ = 0;
};

template <typename Element>
PACKRUN_PORTABLE void transform_sample(const InputTransform& transform, uint64_t draw,
                                       const Element* __restrict__ from, float* __restrict__ to,
                                       int elements, int first, int stride) {
  if (transform.only_divides()) {
    const float divisor = transform.divisor;
    for (int i = first; i < elements; i += stride) {
      to[i] = static_cast<float>(from[i]) / divisor;
    }
    return;
  }
  const TransformedSample<Element> sample(transform, draw, from);
  PACKRUN_ROLLED
  for (int i = first; i < elements; i += stride) {
    to[i] = sample[i];
  }
}

template <typename Element>
PACKRUN_PORTABLE void copy_sample(const Element* __restrict__ from, Element* __restrict__ to,
                                  int elements, int first, int stride) {
  for (int i = first; i < elements; i += stride) {
    to[i] = from[i];
  }
}

PACKRUN_PORTABLE bool are_quads(const void* from, const float* to, int elements) {
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  return elements % 4 == 0 && addresses % sizeof(Quad) == 0;
}

PACKRUN_PORTABLE void copy_floats(const float* from, float* to, int elements, int first,
                                  int stride) {
  if (are_quads(from, to, elements)) {
    copy_sample(reinterpret_cast<const Quad*>(from), reinterpret_cast<Quad*>(to), elements / 4,
                first, stride);
  } else {
    copy_sample(from, to, elements, first, stride);
  }
}

template <typename Element>
PACKRUN_PORTABLE void add_samples(const Element* __restrict__ one, float ones_factor,
                                  const Element* __restrict__ other, float others_factor,
                                  float* __restrict__ to, int elements, int first, int stride) {
  if constexpr (sizeof(Element) == sizeof(float)) {
    if (are_quads(one, to, elements)) {
      for (int i = first; i < elements / 4; i += stride) {
        Quad sum{};
        sum.add(ones_factor, reinterpret_cast<const Quad*>(one)[i]);
        sum.add(others_factor, reinterpret_cast<const Quad*>(other)[i]);
        reinterpret_cast<Quad*>(to)[i] = sum;
      }
      return;
    }
  }
  for (int i = first; i < elements; i += stride) {
    to[i] = ones_factor * static_cast<float>(one[i]) + others_factor * static_cast<float>(other[i]);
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
  const int64_t stored = gather.source_rows != nullptr ? gather.source_rows[sample] : sample;
  return {gather.source_is_batch ? row : stored,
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

PACKRUN_PORTABLE float own_share_of(const Gather& gather, int batch_offset) {
  return mixup_share(gather.mixup_alpha, gather.order.seed, *gather.first_batch + batch_offset);
}

/// A row, and the one that mixup adds to it.
struct MixedSource {
  RowSource own;
  RowSource partner;
};

PACKRUN_PORTABLE MixedSource mixed_source_of(const Gather& gather, int batch_offset, int row) {
  return {source_of(gather, batch_offset, row),
          source_of(gather, batch_offset, gather.rows - 1 - row)};
}

namespace detail {

template <typename Element>
PACKRUN_PORTABLE void mix_field(const FieldGather& field, const InputTransform& transform,
                                MixedSource source, float own_share, float* __restrict__ to,
                                int first, int stride) {
  const auto* const samples = static_cast<const Element*>(field.source);
  const Element* const own = samples + source.own.sample * field.elements;
  const Element* const partner = samples + source.partner.sample * field.elements;
  if (!field.is_input || transform.only_divides()) {
    const float divisor = field.is_input ? transform.divisor : 1;
    add_samples(own, own_share / divisor, partner, (1 - own_share) / divisor, to, field.elements,
                first, stride);
    return;
  }
  const TransformedSample<Element> one(transform, source.own.draw, own);
  const TransformedSample<Element> other(transform, source.partner.draw, partner);
  PACKRUN_ROLLED
  for (int i = first; i < field.elements; i += stride) {
    to[i] = own_share * one[i] + (1 - own_share) * other[i];
  }
}

}  // namespace detail

/// As gather_row(), with mixup.
PACKRUN_PORTABLE void mix_row(const Gather& gather, MixedSource source, float own_share,
                              int batch_offset, int row, int first, int stride) {
  for (int index = 0; index < gather.field_count; ++index) {
    const FieldGather& field = gather.fields[index];
    const int64_t to = batch_offset * field.batch_stride + int64_t{row} * field.elements;
    if (field.storage == Storage::integers) {
      detail::copy_sample(
          static_cast<const int64_t*>(field.source) + source.own.sample * field.elements,
          static_cast<int64_t*>(field.destination) + to, field.elements, first, stride);
    } else if (field.storage == Storage::bytes) {
      detail::mix_field<uint8_t>(field, gather.transform, source, own_share,
                                 static_cast<float*>(field.destination) + to, first, stride);
    } else {
      detail::mix_field<float>(field, gather.transform, source, own_share,
                               static_cast<float*>(field.destination) + to, first, stride);
    }
  }
}

}  // namespace packrun::kernels
