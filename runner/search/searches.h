#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "runner/record/run_store.h"
#include "runner/search/placeholders.h"
#include "runner/search/sampler_process.h"

namespace packrun {

/// Draws the samples of each `sweep.search`.
///
/// A sampler is told the result of sample n - parallel, and then asked for sample n, whatever the
/// order in which jobs end. A sample is journalled under a hash of the jobs and inputs that it was
/// drawn from. It stands while those are the same, and the sampler is then only led through it
/// again, if more are to be drawn.
class Searches final : public JobSource {
 public:
  /// All must outlive it.
  Searches(const Manifest& manifest, RunStore& store, Placeholders& placeholders);

  void resume(const record::Record& /*record*/, JobSink& sink) override { sink_ = &sink; }
  bool advance() override;
  bool is_waiting() const override;

 private:
  struct Course {
    const Search* search = nullptr;
    std::vector<Value::List> draws;  ///< that have been handed in
    std::string last_basis;
    std::string next_basis;           ///< empty until it is known
    size_t sent = 0;                  ///< samples that the present process has been sent
    std::deque<Value::List> answers;  ///< for those behind `draws`
    bool has_met_metric = false;
    bool is_over = false;
  };

  bool hand_in_next(Course& course);
  std::string find_next_basis(const Course& course) const;
  void ask(size_t number);
  std::optional<double> score_of(Course& course, size_t sample);
  void talk_to_sampler();
  void start_over(const std::string& cause);
  void give_up(Course& course, const std::string& reason);
  bool have_ended(const std::vector<size_t>& jobs) const;

  const Selections& selections_;
  RunStore& store_;
  Placeholders& placeholders_;
  JobSink* sink_ = nullptr;
  std::vector<Course> courses_;
  std::optional<SamplerProcess> sampler_;  ///< once a sample must be drawn
  std::vector<std::string> requests_;      ///< that it has not been given yet
  int deaths_ = 0;                         ///< of that, since its last answer
  bool has_acted_ = false;                 ///< in this advance()
};

}  // namespace packrun
