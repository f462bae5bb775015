// Convolutions take their layout from their input and pass it on, so a model of any kind runs
// channels-last if its images are. Its weights, and with them its checkpoints, stay as they are.
#pragma once

#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// The batch with its images channels-last. The target stays.
sdk::Tensors in_channels_last(const sdk::Tensors& batch);

/// While it lives, this thread's convolutions of channels-last images take the forms of
/// convolution_forms.h, and autocast rounds their weights into that layout.
class ChannelsLastScope {
 public:
  ChannelsLastScope();
  ChannelsLastScope(const ChannelsLastScope&) = delete;
  ChannelsLastScope& operator=(const ChannelsLastScope&) = delete;
  ~ChannelsLastScope();
};

/// Whether the model gives the same outputs in both layouts, for the next batch of its main phase.
/// It may fail in one, as by view(), or read memory directly. The job is of no use afterwards.
bool agrees_in_channels_last(Steps& steps, Lane& lane);

}  // namespace packrun::worker
