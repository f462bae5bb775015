#include "runner/search/searches.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runner/manifest/entries/search_spec.h"
#include "runner/record/record.h"
#include "runner/search/winner.h"
#include "runner/support/errors.h"
#include "runner/support/hash.h"
#include "runner/support/text/json.h"

namespace packrun {
namespace {

constexpr int kMostSamplerDeaths = 3;

Json number_json(const Value& number) {
  return number.is<int64_t>() ? Json(number.as<int64_t>()) : Json(number.as<double>());
}

std::string line_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// All that decides the samples, but for the results.
Json definition_of(const manifest::SearchSpec& spec) {
  const auto describe = [](const manifest::SearchedKey& key) {
    return Json::array({key.name, key.distribution, number_json(key.low), number_json(key.high)});
  };
  const MetricGoal goal = parse_metric_goal(spec.metric);
  return {{"sampler", spec.sampler},   {"seed", spec.seed},
          {"parallel", spec.parallel}, {"maximize", goal.better == Better::higher},
          {"metric", goal.metric},     {"space", list_of(spec.space, describe)}};
}

}  // namespace

Searches::Searches(const Manifest& manifest, RunStore& store, Placeholders& placeholders)
    : selections_(manifest.selections), store_(store), placeholders_(placeholders) {
  for (const Search& search : selections_.searches) {
    courses_.push_back(
        {.search = &search, .last_basis = stable_hash(line_of(definition_of(*search.spec)))});
  }
}

bool Searches::is_waiting() const {
  return std::ranges::any_of(courses_, [](const Course& course) {
    return !course.is_over && course.sent > course.draws.size() + course.answers.size();
  });
}

bool Searches::advance() {
  has_acted_ = false;
  for (size_t number = 0; number < courses_.size(); ++number) {
    while (hand_in_next(courses_[number])) {
      has_acted_ = true;
    }
    ask(number);
  }
  talk_to_sampler();
  return has_acted_;
}

bool Searches::hand_in_next(Course& course) {
  const size_t sample = course.draws.size();
  const std::vector<std::vector<size_t>>& samples = course.search->samples;
  // Jobs end unresolved if what they depend on has failed, and then all of the search's do.
  course.is_over = course.is_over || sample == samples.size() || have_ended(samples[sample]) ||
                   sink_->is_elsewhere(samples[sample].front());
  if (course.is_over || !placeholders_.has_source(samples[sample].front(), *sink_)) {
    return false;
  }
  if (course.next_basis.empty()) {
    course.next_basis = find_next_basis(course);
  }
  const bool is_asked = course.sent > sample;
  const Value::List* known = is_asked ? nullptr : store_.record().find_draw(course.next_basis);
  if (course.next_basis.empty() || (known == nullptr && course.answers.empty())) {
    return false;
  }
  const Value::List& values =
      course.draws.emplace_back(known != nullptr ? *known : course.answers.front());
  if (known == nullptr) {
    course.answers.pop_front();
  }
  course.last_basis = std::exchange(course.next_basis, "");
  store_.sample_drawn(selections_.deferred.at(samples[sample].front()).placeholder.id,
                      course.last_basis, values);
  for (const size_t job : samples[sample]) {
    placeholders_.draw(job, values, *sink_);
  }
  return true;
}

/// Empty while a job that the sample is drawn from has not been checked. It need not have ended, so
/// a sample stands when an earlier one is tried again.
std::string Searches::find_next_basis(const Course& course) const {
  std::string text = course.last_basis;
  const size_t parallel = course.search->spec->parallel;
  if (course.draws.size() >= parallel) {
    for (const size_t index : course.search->samples[course.draws.size() - parallel]) {
      const Job& job = sink_->job(index);
      if (!placeholders_.is_open(index, job)) {
        text += job.id + store_.record().find(job.id)->inputs;
      } else if (!placeholders_.is_dropped(index) && !sink_->has_ended(index)) {
        return "";
      }
    }
  }
  return stable_hash(text);
}

/// Sends what the results so far allow, once the record lacks a sample.
void Searches::ask(size_t number) {
  Course& course = courses_[number];
  const manifest::SearchSpec& spec = *course.search->spec;
  for (; !course.is_over && !course.next_basis.empty() && course.sent < spec.samples;
       ++course.sent) {
    Json request{{"search", number}};
    if (course.sent == 0) {
      request["definition"] = definition_of(spec);
    }
    if (course.sent >= spec.parallel) {
      const size_t told = course.sent - spec.parallel;
      if (told >= course.draws.size() || !have_ended(course.search->samples[told])) {
        return;
      }
      const std::optional<double> score = score_of(course, told);
      request["score"] = score ? Json(*score) : Json();
    }
    if (course.sent < course.draws.size()) {
      request["values"] = list_of(course.draws[course.sent], number_json);
    }
    requests_.push_back(line_of(request));
  }
}

/// None if a job of the sample has no result.
std::optional<double> Searches::score_of(Course& course, size_t sample) {
  const MetricGoal goal = parse_metric_goal(course.search->spec->metric);
  std::vector<Candidate> members;
  bool has_succeeded_once = false;
  for (const size_t index : course.search->samples[sample]) {
    const std::optional<record::Result>& result =
        store_.record().find(sink_->job(index).id)->result;
    members.push_back({"", result ? &result->outcome : nullptr});
    if (result && has_succeeded(result->outcome.state)) {
      has_succeeded_once = true;
      course.has_met_metric =
          course.has_met_metric || result->outcome.metrics.contains(goal.metric);
    }
  }
  // Validation cannot know what a user's own code will report.
  if (has_succeeded_once && !course.has_met_metric) {
    give_up(course, fmt::format("the search has nothing to go by: its sample {} ended without `{}`",
                                sample, goal.metric));
  }
  const std::optional<Winner> mean = find_winner(members, goal);
  return mean ? std::optional(mean->score) : std::nullopt;
}

void Searches::talk_to_sampler() {
  if (!is_waiting()) {
    return;
  }
  std::vector<std::string> lines;
  try {
    SamplerProcess& sampler = sampler_ ? *sampler_ : sampler_.emplace();
    for (const std::string& request : std::exchange(requests_, {})) {
      sampler.send(request);
    }
    lines = sampler.exchange();
  } catch (const SetupError& error) {
    start_over(error.what());
  }
  for (const std::string& line : lines) {
    const Json answer = Json::parse(line);
    Value::List& values = courses_.at(answer.at("search").get<size_t>()).answers.emplace_back();
    for (const Json& value : answer.at("values")) {
      if (value.is_number_integer()) {
        values.emplace_back().data = value.get<int64_t>();
      } else {
        values.emplace_back().data = value.get<double>();
      }
    }
    deaths_ = 0;
    has_acted_ = true;
  }
}

/// A new process is led through the samples so far, and comes to the same next one.
void Searches::start_over(const std::string& cause) {
  const bool is_hopeless = ++deaths_ >= kMostSamplerDeaths;
  for (Course& course : courses_) {
    if (is_hopeless && !course.is_over && course.sent > course.draws.size()) {
      give_up(course, "the sampler failed: " + cause);
    }
    course.sent = 0;
    course.answers.clear();
  }
  requests_.clear();
  sampler_.reset();
  has_acted_ = true;
}

void Searches::give_up(Course& course, const std::string& reason) {
  course.is_over = true;
  has_acted_ = true;
  for (size_t sample = course.draws.size(); sample < course.search->samples.size(); ++sample) {
    for (const size_t job : course.search->samples[sample]) {
      sink_->skip(job, reason, /*follows_failure=*/true);
    }
  }
}

bool Searches::have_ended(const std::vector<size_t>& jobs) const {
  return std::ranges::all_of(jobs, [&](size_t job) { return sink_->has_ended(job); });
}

}  // namespace packrun
