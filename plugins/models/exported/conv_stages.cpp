#include "plugins/models/exported/conv_stages.h"

#include <algorithm>
#include <span>

#include "plugins/pytorch/conv_stage.h"

namespace packrun::exported {
namespace {

/// The number that a constant list has for both axes; `if_empty` for an empty one, and else -1.
int64_t side_of(const Step& step, std::string_view argument, int64_t if_empty = -1) {
  const c10::IValue* value = step.operand(argument)->constant();
  if (value == nullptr || !value->isIntList()) {
    return -1;
  }
  const std::vector<int64_t> sides = value->toIntVector();
  return sides.empty()                                        ? if_empty
         : sides.size() <= 2 && sides.front() == sides.back() ? sides.front()
                                                              : -1;
}

bool is_constant(const Step& step, std::string_view argument, const c10::IValue& wanted) {
  const c10::IValue* value = step.operand(argument)->constant();
  return value != nullptr && value->tagKind() == wanted.tagKind() && *value == wanted;
}

/// Negative unless the step is a convolution that a stage can begin with.
int64_t stage_padding(const Step& step, const Program& program) {
  if ((step.name != "aten.conv2d.default" && step.name != "aten.conv2d.padding") ||
      step.operand("weight")->slots().size() != 1 || step.operand("bias")->slots().size() != 1 ||
      side_of(step, "stride") != 1 || side_of(step, "dilation") != 1 ||
      !is_constant(step, "groups", 1)) {
    return -1;
  }
  const auto weight =
      std::ranges::find(program.tensors, step.operand("weight")->slots()[0], &StoredTensor::slot);
  if (weight == program.tensors.end() || weight->array.shape.size() != 4) {
    return -1;
  }
  const int64_t kernel = weight->array.shape[3];
  if (weight->array.shape[2] != kernel || (kernel != 3 && kernel != 5)) {
    return -1;
  }
  return is_constant(step, "padding", "same")    ? kernel / 2
         : is_constant(step, "padding", "valid") ? 0
                                                 : side_of(step, "padding");
}

bool is_relu(const Step& step) {
  return step.name == "aten.relu.default" || step.name == "aten.relu_.default";
}

bool is_pooling(const Step& step) {
  return step.name == "aten.max_pool2d.default" && side_of(step, "kernel_size") == 2 &&
         side_of(step, "stride", 2) == 2 && side_of(step, "padding") == 0 &&
         side_of(step, "dilation") == 1 && is_constant(step, "ceil_mode", false);
}

/// Whether `next` is all that uses the result of `step`, and neither is in a block or a branch.
bool only_feeds(const Step& step, const Step& next) {
  const auto is_bare = [](const Context& context) {
    return !context.grad_enabled.has_value() && !context.autocast && !context.condition;
  };
  const std::vector<Slot>& made = step.results[0].slots;
  return is_bare(step.context) && is_bare(next.context) && made.size() == 1 &&
         next.operands[0].slots() == made && std::ranges::count(next.released, made[0]) > 0;
}

/// What does the work of the first three steps, if they are a stage.
std::optional<Step> stage_at(std::span<const Step> steps, const Program& program) {
  const int64_t padding = steps.size() >= 3 ? stage_padding(steps[0], program) : -1;
  if (padding < 0 ||
      !((is_relu(steps[1]) && is_pooling(steps[2])) ||
        (is_pooling(steps[1]) && is_relu(steps[2]))) ||
      !only_feeds(steps[0], steps[1]) || !only_feeds(steps[1], steps[2])) {
    return std::nullopt;
  }
  const std::vector<Operand>& given = steps[0].operands;
  Step stage{.name = steps[0].name,
             .op = pytorch::conv_stage_operator(),
             .operands = {given[0], given[1], given[2], Operand(padding)},
             .results = steps[2].results};
  for (const Step& step : steps.first(3)) {
    stage.released.insert(stage.released.end(), step.released.begin(), step.released.end());
  }
  return stage;
}

}  // namespace

std::optional<Plan> with_conv_stages(const Plan& plan, const Program& program) {
  Plan staged{.written = plan.written, .signs = plan.signs};
  for (std::span<const Step> left = plan.steps; !left.empty();) {
    const std::optional<Step> stage = stage_at(left, program);
    staged.steps.push_back(stage.value_or(left.front()));
    left = left.subspan(stage ? 3 : 1);
  }
  return staged.steps.size() < plan.steps.size() ? std::optional(std::move(staged)) : std::nullopt;
}

}  // namespace packrun::exported
