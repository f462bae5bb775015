#include "runner/manifest/entries/outline.h"

#include <algorithm>
#include "runner/manifest/entries/python_objects.h"

namespace packrun::manifest {
namespace {

// The strongest "dataset:" that names an entry or a plugin discards the others, lest a job train
// on one dataset's files and test on another's.
void choose_dataset(const Outline& outline, Stack& stack) {
  const auto last = std::find_if(stack.rbegin(), stack.rend(), [](const Assignment* assignment) {
    return !assignment->dataset_definition.empty();
  });
  if (last == stack.rend()) {
    return;
  }
  const Assignment& chosen = **last;
  std::erase_if(stack, [&](const Assignment* other) {
    return other->dataset_definition.empty()
               ? other->layer < chosen.layer && other->key() == "dataset.plugin"
               : other->dataset_definition != chosen.dataset_definition;
  });
  if (chosen.key() == "dataset") {
    // An entry's keys are weaker than the job's, and than those written beside its name.
    auto position =
        std::ranges::lower_bound(stack, std::min(chosen.layer, Layer::job), {}, &Assignment::layer);
    for (const Assignment& assignment : outline.datasets.at(chosen.value->text)) {
      position = stack.insert(position, &assignment) + 1;
    }
  }
}

// Through an anchor, a refit may repeat what its candidates started from before their sweep.
bool is_shared_with_candidates(const Assignment& assignment, const Entry& refit,
                               const Assignments& defaults) {
  const auto has_it = [&](const Assignments& assignments) {
    return std::ranges::any_of(assignments, [&](const Assignment& other) {
      return other.value == assignment.value && other.key() == assignment.key();
    });
  };
  return has_it(defaults) || std::ranges::any_of(refit.from, [&](const Link& link) {
           return std::ranges::any_of(
               link.entries, [&](const Entry* other) { return has_it(other->assignments); });
         });
}

}  // namespace

Stack Outline::stack(const Entry& entry, size_t point, Layer top) const {
  Stack stack;
  const auto push = [&](const Assignments& assignments) {
    for (const Assignment& assignment : assignments) {
      stack.push_back(&assignment);
    }
  };
  push(defaults);
  push(entry.assignments);
  entry.sweep.push_point(point, stack);
  push(overrides);
  std::erase_if(stack, [&](const Assignment* assignment) { return assignment->layer > top; });
  if (entry.is_refit()) {
    std::erase_if(stack, [&](const Assignment* each) {
      return each->layer == Layer::command_line
                 ? is_replaced_by_parent(*each)
                 : is_left_to_winner(each->key(), *entry.best) &&
                       is_shared_with_candidates(*each, entry, defaults);
    });
  } else if (!entry.from.empty()) {
    std::erase_if(stack, [](const Assignment* each) { return is_replaced_by_parent(*each); });
  }
  if (entry.resumes) {
    // The parent has had these, and may have had others in their place.
    std::erase_if(stack, [&](const Assignment* each) {
      return each->key() != "epochs" && each->key() != "steps" &&
             each->layer != Layer::command_line &&
             is_shared_with_candidates(*each, entry, defaults);
    });
  }
  choose_dataset(*this, stack);
  choose_objects(stack);
  return stack;
}

}  // namespace packrun::manifest
