#include "runner/views/explain/explanation.h"

#include <cmath>

#include "tests/unit/views/words.h"

namespace packrun::test {
namespace {

using namespace record;
using doctest::Contains;

struct Story {
  Record record;
  double now = 0;

  Story() {
    launch("pack");
    for (const std::string id : {"a1", "a2", "a3", "b1", "b2", "b3"}) {
      record.apply_event(JobDefined{
          id, id[0] == 'a' ? "small" : "large", "", {{"model.width", {id.substr(0, 1)}}}});
    }
    record.apply_event(Listed{{"a1", "a2", "a3", "b1", "b2", "b3"}});
  }

  void launch(const std::string& policy) {
    record.apply_event(Launched{++now, "study", "", {{"policy", policy}}});
  }

  void decide(const std::string& job, const std::string& action, const std::string& reason,
              double predicted = NAN, double measured = NAN) {
    record.apply_event(Decided{++now, {job, "node/cuda:0", action, predicted, measured, reason}});
    if (action == "start" || action == "pack") {
      record.apply_event(Started{job, {"node", 0, "cuda:0"}});
    }
  }

  void end(const std::string& job, double seconds, int neighbours) {
    record.apply_event(Ended{job, {JobState::done, "", seconds}, neighbours});
  }

  doctest::String told(const std::string& id) const {
    return words(explanation_text(views::Explainer(record).explain(*record.find(id)), record));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Story, "a waiting job is explained by its like and by what runs") {
  decide("b1", "start", "the GPU is idle");
  decide("b2", "wait", "it is full", 1.02);
  CHECK(told("b2") == Contains("It was kept off node/cuda:0: it is full."));
  CHECK(told("b3") == Contains("A job like it was kept off node/cuda:0: it is full."));
  CHECK(told("b3") == Contains("Running now: 1 of `large` on node/cuda:0."));
  CHECK(told("a1") == Contains("No device has had room for it"));
  CHECK(told("b1") == Contains("It was left alone. The last reason"));

  launch("exclusive");
  CHECK(told("b3") == Contains("no job is running"));
  decide("b1", "start", "the GPU is idle");
  CHECK(told("b3") == Contains("No device has had room for it under the policy `exclusive`"));
  CHECK(told("b1") == Contains("left alone because the policy is `exclusive`"));
}

TEST_CASE_FIXTURE(Story, "a job is given the measurement made while it ran, and no other") {
  decide("a1", "start", "the GPU is idle");
  decide("a2", "pack", "there is room", 1.9);
  CHECK_FALSE(told("a1") == Contains("left alone"));
  decide("a2", "measure", "they ran steadily", 1.9, 1.75);
  end("a1", 2.5, 1);
  end("a2", 1.5, 1);
  decide("a3", "start", "the GPU is idle");
  end("a3", 1, 0);
  CHECK(told("a1") == Contains("measured to gain 1.75x, against a prediction of 1.90x"));
  CHECK(told("a2") == Contains("It was packed onto node/cuda:0: there is room."));
  CHECK_FALSE(told("a3") == Contains("measured to gain"));

  const doctest::String summary = words(summary_text(views::summarize(record)));
  CHECK(summary == Contains("small 0 0 3 0 2 2 1.90x 1.75x large 3 0 0 0 0 - - -"));
  CHECK(summary == Contains("node/cuda:0 0 0 3 0 2 2 1.90x 1.75x"));
}

TEST_CASE_FIXTURE(Story, "a packing that was undone is told, unless the job stayed") {
  decide("a1", "pack", "there is room", 1.9);
  decide("a1", "undo", "it was slow", 1.9, 0.9);
  CHECK(told("a1") == Contains("cut short: it was slow."));
  decide("a1", "stay", "it cannot be saved");
  CHECK_FALSE(told("a1") == Contains("cut short"));
}

TEST_CASE_FIXTURE(Story, "a job is chosen by id or name, and a wrong choice is explained") {
  const views::Explainer explainer(record);
  CHECK(explainer.select("b2") == std::vector{record.find("b2")});
  CHECK(explainer.select("large").size() == 3);
  CHECK_THROWS_WITH(explainer.select("a"), "several ids start with 'a': a1, a2, a3");
  CHECK_THROWS_WITH(explainer.select("lareg"), Contains("did you mean 'large'?"));
  CHECK_THROWS_WITH(explainer.select("zzzzzz"), Contains("the names are small, large"));
}

}  // namespace packrun::test
