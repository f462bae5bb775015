#include <doctest/doctest.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runner/protocol/channel.h"

namespace packrun::test {

TEST_CASE("settings, odd numbers and odd text survive, however the bytes are split") {
  const Settings::Entries entries{{"a", {int64_t{1} << 62}},
                                  {"b", {2.0}},
                                  {"c", {Path{"x", "/x"}}},
                                  {"d", {Value::List{{0.1}, {true}, {std::string("no")}}}},
                                  {"e", {Value::List{}}}};
  std::string stream;
  encode(Inspect{Settings(entries)}, stream);
  encode(JobEnded{7, {JobState::diverged, "\xff", 1, 2, {{"loss", NAN}, {"x", -INFINITY}}}},
         stream);

  std::vector<Message> messages;
  std::string arrived;
  for (const char byte : stream) {
    arrived += byte;
    std::ranges::move(decode(arrived), std::back_inserter(messages));
  }
  REQUIRE(messages.size() == 2);
  CHECK(std::get<Inspect>(messages[0]).settings.flatten() == entries);
  const JobOutcome& outcome = std::get<JobEnded>(messages[1]).outcome;
  CHECK(outcome.error == "\xff");
  CHECK(std::isnan(outcome.metrics.at("loss")));
  CHECK(outcome.metrics.at("x") == -INFINITY);
}

TEST_CASE("a job's own settings still hide those of its base") {
  const auto base = std::make_shared<const Settings::Entries>(
      Settings::Entries{{"a", {1.0}}, {"b", {2.0}}, {"c", {3.0}}});
  std::string stream;
  encode(Inspect{Settings({{"a", {}}, {"b", {4.0}}}, base)}, stream);
  CHECK(std::get<Inspect>(decode(stream).at(0)).settings.flatten() ==
        Settings::Entries{{"b", {4.0}}, {"c", {3.0}}});
  encode(Inspect{Settings({}, std::make_shared<const Settings::Entries>())}, stream);
  encode(Inspect{Settings({}, base)}, stream);
  encode(Inspect{}, stream);
  const std::vector<Message> later = decode(stream);
  CHECK(std::get<Inspect>(later.at(0)).settings.flatten().empty());
  CHECK(std::get<Inspect>(later.at(1)).settings.flatten() == *base);
  CHECK(std::get<Inspect>(later.at(2)).settings.flatten().empty());
}

TEST_CASE("a damaged message is refused") {
  std::string stream;
  encode(Inspecting{"key"}, stream);
  SUBCASE("an unknown type") {
    stream[4] = '\x7f';
  }
  SUBCASE("text that runs past the end") {
    ++stream[5];
  }
  SUBCASE("bytes left over") {
    --stream[5];
  }
  CHECK_THROWS_WITH(decode(stream), doctest::Contains("damaged"));
}

TEST_CASE("two sides that both send more than the socket holds do not stall") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  Channel left{FileDescriptor(ends[0])};
  {
    Channel right{FileDescriptor(ends[1])};
    left.send(Inspecting{std::string(1 << 20, 'l')});
    right.send(Inspecting{std::string(1 << 20, 'r')});
    size_t received = 0;
    for (int round = 0; round < 1000; ++round) {
      received += left.exchange().size() + right.exchange().size();
    }
    CHECK(received == 2);
  }
  CHECK_FALSE(left.is_closed());
  left.exchange();
  CHECK(left.is_closed());
}

}  // namespace packrun::test
