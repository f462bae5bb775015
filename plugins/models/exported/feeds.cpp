#include "plugins/models/exported/feeds.h"

#include <algorithm>

#include "plugins/models/exported/guards.h"
#include "plugins/pytorch/names.h"

namespace packrun::exported {
namespace {

using Shape = std::vector<int64_t>;

bool allows(const Dimension& dimension, int64_t size) {
  return dimension.least <= size && size <= dimension.most;
}

std::string describe(const Dimension& dimension) {
  std::string least = std::to_string(std::max<int64_t>(dimension.least, 1));
  if (dimension.is_fixed()) {
    return least;
  }
  if (dimension.most == Dimension().most) {
    return dimension.least > 1 ? least + " or more" : "any";
  }
  return least + " to " + std::to_string(dimension.most);
}

std::string describe(int64_t size) {
  return std::to_string(size);
}

template <typename Size>
std::string describe(const std::vector<Size>& shape) {
  std::string text;
  for (const Size& size : shape) {
    text += (text.empty() ? "" : ", ") + describe(size);
  }
  return "[" + text + "]";
}

/// `given` with axes of size 1 added or dropped as `wanted` needs, if it then fits.
std::optional<Shape> fit_sample(const std::vector<Dimension>& wanted, Shape given) {
  if (std::ranges::equal(wanted, given, allows)) {
    return given;
  }
  std::erase(given, 1);
  for (size_t axis = 0; axis < wanted.size() && axis <= given.size(); ++axis) {
    if (wanted[axis].most == 1) {
      given.insert(given.begin() + static_cast<ptrdiff_t>(axis), 1);
    }
  }
  return std::ranges::equal(wanted, given, allows) ? std::optional(given) : std::nullopt;
}

Shape sample_shape(const Input& input, const sdk::Field& field) {
  if (input.shape.empty()) {
    throw std::runtime_error("the model's input '" + input.name + "' has no batch dimension");
  }
  const std::vector<Dimension> wanted(input.shape.begin() + 1, input.shape.end());
  if (const auto shape = fit_sample(wanted, field.shape)) {
    return *shape;
  }
  const Shape& given = field.shape;
  const bool channels_last =
      given.size() == 3 && fit_sample(wanted, {given[2], given[0], given[1]});
  throw std::runtime_error("the model's input '" + input.name + "' takes samples of shape " +
                           describe(wanted) + ", and the dataset's '" + field.name + "' has " +
                           describe(given) + "; " +
                           (channels_last ? "set the dataset's 'channels_last: true'"
                                          : "export the model with an example of that shape"));
}

/// An id past the end of an embedding would stop every job on a GPU.
void check_ids(const Program& program, const Input& input, const sdk::Field& field) {
  const auto reads = [](const Call& call, size_t position, Slot slot) {
    const Slot* used = std::get_if<Slot>(&call.arguments[position].argument.value);
    return used != nullptr && *used == slot;
  };
  for (const Call& call : program.calls) {
    if (call.op != "aten.embedding.default" || call.arguments.size() < 2 ||
        !reads(call, 1, input.slot)) {
      continue;
    }
    for (const StoredTensor& table : program.tensors) {
      const Shape& shape = table.array.shape;
      if (reads(call, 0, table.slot) && !shape.empty() && shape[0] < field.value_count) {
        throw std::runtime_error("the dataset's '" + field.name + "' has ids up to " +
                                 describe(field.value_count - 1) + ", and the embedding '" +
                                 table.name + "' has only " + describe(shape[0]) + " rows");
      }
    }
  }
}

void check_values(const Program& program, const Input& input, const sdk::Field& field) {
  if (field.is_integer()) {
    check_ids(program, input, field);
  } else if (is_integer(input.type)) {
    throw std::runtime_error("the model's input '" + input.name +
                             "' takes integers, and the dataset's '" + field.name +
                             "' arrives as real numbers; store ids as int32 or int64, or export "
                             "the model with a float32 example");
  }
}

/// Why the program does not take a batch of this size; empty if it does.
std::string objection(const Program& program, InputShapes shapes, int64_t batch) {
  std::map<std::string, int64_t> symbols;
  for (const Input& input : program.inputs) {
    if (!allows(input.shape[0], batch)) {
      return "the model was exported for a batch size of " + describe(input.shape[0]) +
             ", and this job has a batch of " + describe(batch) +
             "; export it with a dynamic batch dimension and an example of at least 2 samples, "
             "as packrun_export.py does";
    }
    Shape& shape = shapes.at(input.name);
    shape[0] = batch;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& symbol = input.shape[axis].symbol;
      if (!symbol.empty() && symbols.emplace(symbol, shape[axis]).first->second != shape[axis]) {
        return "the model needs axis " + std::to_string(axis) + " of '" + input.name +
               "' to have size " + describe(symbols[symbol]) +
               " like an earlier axis, and it has " + describe(shape[axis]);
      }
    }
  }
  for (const std::string& guard : program.guards) {
    const std::optional<bool> holds = guard_holds(guard, shapes);
    // The exporter rules out a size of 1 wherever that would only change a stride or a broadcast.
    const bool excused = batch == 1 && guard.find("!=") != std::string::npos;
    if (!holds) {
      return "the export is only valid where " + guard + ", which packrun cannot check; export " +
             "the model with no dynamic size but the batch's, or with none";
    }
    if (!*holds && !excused) {
      return "the export is only valid where " + guard + ", which fails for this data with a " +
             "batch of " + describe(batch) + "; export it with an example of the data's shape, " +
             "and keep the batch size out of the model's `if` statements";
    }
  }
  return "";
}

bool is_named_loss(const Output& output) {
  return output.name == pytorch::kLossName;
}

/// A number with no name may be only a term, such as a penalty, unless the model saw the answers
/// or returns nothing else.
std::string own_loss(const std::vector<Output>& outputs, bool takes_target) {
  if (std::ranges::any_of(outputs, is_named_loss)) {
    return std::string(pytorch::kLossName);
  }
  std::vector<std::string> numbers;
  for (const Output& output : outputs) {
    if (output.is_number && !is_integer(output.type)) {
      numbers.push_back(output.name);
    }
  }
  const bool is_sure = numbers.size() == 1 &&
                       (outputs.size() == 1 || (takes_target && numbers[0].starts_with("output.")));
  return is_sure ? numbers[0] : "";
}

}  // namespace

Fit fit_to_task(const Program& program, const sdk::Task& task) {
  std::vector<pytorch::ModelInput> names;
  for (const Input& input : program.inputs) {
    names.push_back({input.name});
  }
  const bool may_return_loss = std::ranges::any_of(program.outputs, [](const Output& output) {
    return output.is_number || is_named_loss(output);
  });
  const sdk::Task offer = may_return_loss ? pytorch::offering_target(task, names.size()) : task;
  const auto fields = pytorch::bind_inputs(names, offer);
  Fit fit{.loss = own_loss(program.outputs, offer.inputs.size() > task.inputs.size())};
  InputShapes shapes;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Input& input = program.inputs[i];
    Shape shape = sample_shape(input, *fields[i]);
    check_values(program, input, *fields[i]);
    const bool reshaped = shape != fields[i]->shape;
    shape.insert(shape.begin(), -1);
    fit.feeds.push_back({fields[i]->name, reshaped ? shape : Shape()});
    shapes[input.name] = std::move(shape);
  }
  for (const int64_t batch : task.batch_sizes) {
    if (const std::string problem = objection(program, shapes, batch); !problem.empty()) {
      throw std::runtime_error(problem);
    }
  }
  fit.fixed_batch = !objection(program, shapes, 2).empty();
  return fit;
}

}  // namespace packrun::exported
