// Stacking: the like graphs of several jobs are replayed as one, which launches each small kernel
// once for them all. They are the same kernels either way, so it changes no bit of any job.
#pragma once

#include <algorithm>
#include <exception>
#include <list>
#include <vector>

#include "runner/worker/device/device.h"

namespace packrun::worker {

/// A worker's stacks. Only the driving thread uses them.
class Stacks {
  struct Stack;

 public:
  /// How many such graphs may share a stack.
  static size_t width_for(const StackableGraph& graph);

  /// A graph's place in a stack. The lane and the Stacks must outlive it.
  class Member {
   public:
    Member(Stacks& stacks, Lane& lane, StackableGraph graph);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    /// Replays the graph, or holds it until the others are due too. Its lane must be entered.
    void replay();
    /// Nothing else may be queued on its lane meanwhile.
    bool is_held() const { return is_held_; }
    bool is_awaited() const { return std::ranges::any_of(stack_->members, &Member::is_held_); }
    /// Has each held graph of its stack replayed alone. It may leave any lane entered.
    void stop_waiting();
    /// Throws what went wrong in a replay that another job's turn has made for it.
    void check() const;
    bool was_stacked() const { return was_stacked_; }

   private:
    void replay_together();

    Stacks* stacks_;
    Lane* lane_;
    StackableGraph graph_;
    std::list<Stack>::iterator stack_;
    std::exception_ptr failure_;
    bool is_held_ = false;
    bool is_late_ = false;  ///< the others have waited for it in vain since its last replay
    bool was_stacked_ = false;
  };

 private:
  struct Stack {
    uint64_t kind = 0;
    size_t width = 0;
    std::vector<Member*> members = {};
    Graph replay = {};        ///< on the first one's lane; made when they are first all due
    bool has_failed = false;  ///< to be made
  };

  bool pays(const Stack& stack) const;

  std::list<Stack> stacks_;
};

}  // namespace packrun::worker
