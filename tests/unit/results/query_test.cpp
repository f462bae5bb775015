#include "runner/results/query/filter.h"
#include "runner/results/query/grouping.h"
#include "runner/results/query/merge.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/pivot.h"
#include "runner/results/query/ranking.h"
#include "runner/support/errors.h"
#include "tests/unit/results/tables.h"

namespace packrun::results::test {

using doctest::Contains;

TEST_CASE("a job present twice counts once, unless its inputs differ") {
  const Table first = jobs_of({{"id", {"a", "b", "c", "d", "e"}},
                               {"state", {"done", "pending", "done", "done", "running"}},
                               {"inputs", {"1", "", "1", "1", ""}},
                               {"seed", {0L, 1L, 2L, 3L, 4L}}});
  const Table second = jobs_of({{"id", {"a", "b", "c", "d", "e"}},
                                {"state", {"done", "done", "done", "failed", "pending"}},
                                {"inputs", {"1", "1", "2", "1", ""}},
                                {"loss", {"mse", "mse", "mse", "mse", "mse"}}});
  const Table both = merge({{"x", {.jobs = first}}, {"y", {.jobs = second}}}).jobs;
  CHECK(csv(both, {"id", "state", "inputs", "seed", "loss", "run"}) ==
        R"(id,state,inputs,seed,loss,run
c,done,1,2,,x
d,done,1,3,,x
e,running,,4,,x
a,done,1,,mse,y
b,done,1,,mse,y
c,done,2,,mse,y
)");
  CHECK(overview(both).table.find("inputs") != nullptr);
}

TEST_CASE("a job that no run has started counts once, whatever it would have read") {
  const auto run = [](const char* state, const char* inputs) {
    return Source{state,
                  {.jobs = jobs_of({{"id", {"a"}}, {"state", {state}}, {"inputs", {inputs}}})}};
  };
  CHECK(csv(merge({run("skipped", "1"), run("skipped", "2"), run("pending", "")}).jobs,
            {"state"}) == "state\nskipped\n");
  CHECK(csv(merge({run("done", "1"), run("skipped", "2")}).jobs, {"state"}) == "state\ndone\n");
}

TEST_CASE("history and predictions follow the row that counts, also through a second merge") {
  const auto run = [](const char* name, const char* inputs, double loss) {
    return Source{name,
                  {.name = name,
                   .jobs = jobs_of({{"id", {"a"}}, {"state", {"done"}}, {"inputs", {inputs}}}),
                   .history = table_of({{"job", {"a"}}, {"loss", {loss}}}),
                   .launches = table_of({{"time", {loss}}}),
                   .predictions = {{"a", {name}}}}};
  };
  const Results both = merge({run("x", "1", 1), run("y", "2", 2)});
  const Results again = merge({{"both", both}, run("z", "2", 3), run("x", "1", 1)});
  CHECK(csv(again.history) == "job,loss,inputs\na,3,2\na,1,1\n");
  CHECK(again.predictions.at("a-1").file == "x");
  CHECK(again.predictions.at("a-2").file == "z");
  const Results half = merge({{"both", both}, run("z", "2", 3)});
  CHECK(csv(half.history) == "job,loss,inputs\na,1,1\na,3,2\n");
  CHECK(csv(half.jobs, {"run"}) == "run\nx\nz\n");
  CHECK(half.name == "x, y, z");
}

TEST_CASE("conditions compare by value") {
  const Table table = table_of({{"lr", {0.001, 0.1, {}, 1.0}},
                                {"name", {"1.10", "1.1", "a,b=c", "w*"}},
                                {"size", {32L, "auto", 128L, {}}},
                                {"hidden", {JsonList{"[64,64]"}, JsonList{"[\"a\",0.1]"}, {}, {}}},
                                {"flip", {true, false, true, {}}},
                                {"seed", {1L << 62, (1L << 62) + 1, 0L, 0L}}});
  const std::vector<std::pair<std::string, std::vector<size_t>>> cases{
      {"lr=1e-3", {0}},         {" lr == 1 ", {3}},
      {"lr<=0.1", {0, 1}},      {"lr>0.1", {3}},
      {"lr!=0.1", {0, 2, 3}},   {"lr=", {2}},
      {"lr!=", {0, 1, 3}},      {"lr=0.1,1", {1, 3}},
      {"lr!=0.1,1", {0, 2}},    {"lr<1,flip=true", {0}},
      {"name=1.10", {0}},       {"name='a,b=c'", {2}},
      {"name=1.*", {0, 1}},     {"name='w*'", {3}},
      {"name='1*'", {}},        {"size>32", {2}},
      {"size=auto,32", {0, 1}}, {"hidden=[64, 64]", {0}},
      {"hidden=[a,1e-1]", {1}}, {"seed=4611686018427387905", {1}}};
  for (const auto& each : cases) {
    CHECK_MESSAGE(matching_rows(table, {each.first}) == each.second, each.first);
  }
  for (const char* bad : {"", "lr", "=1", "lr=>1", "lr=fast", "lr<nan", "lr<", "lr<1,2", "rate=1",
                          "flip=yes", "name=a and lr=1"}) {
    CHECK_THROWS_AS_MESSAGE(matching_rows(table, {bad}), SetupError, bad);
  }
}

TEST_CASE("groups say what they left out and what they mix") {
  const Table jobs = jobs_of({{"state", {"done", "stopped", "diverged", "done", "done", "failed"}},
                              {"lr", {0.1, 0.1, 0.1, 0.1, 0.01, {}}},
                              {"seed", {0L, 1L, 2L, 3L, 0L, 0L}},
                              {"val_loss", {1e9 + 1, 1e9 + 3, 0.0, kInfinity, 2.0, {}}}});
  const DisplayTable report = grouped(jobs, {"lr"}, {"val_loss"});
  CHECK(csv(report.table) == R"(lr,count,left_out,val_loss_mean,val_loss_std,val_loss_count
0.01,1,0,2,,1
0.1,3,1,1000000002,1.4142135623730951,2
,0,1,,,0
)");
  REQUIRE(report.notes.size() == 4);
  CHECK(report.notes[0].heading.ends_with("differ in seed."));
  CHECK(report.notes[1].heading == "Left out 2 of 6 jobs: 1 diverged, 1 failed.");
  CHECK(report.notes[3].heading.ends_with("1 of val_loss."));
  CHECK(ranked_rows(jobs, *default_goal(jobs)) == std::vector<size_t>{4, 0, 1});
  CHECK_THROWS_WITH(ranked(jobs, parse_metric_goal("seed")), Contains("max:seed"));
}

TEST_CASE("sorting is natural and stable, with missing values last either way") {
  const Table table = table_of({{"name", {"w10", "w2", "w1", "w3"}},
                                {"loss", {0.5, kNan, kInfinity, 0.5}},
                                {"size", {"auto", 128L, 32L, {}}},
                                {"seed", {(1L << 62) + 1, 1L << 62, 0L, -1L}}});
  const auto order = [&](const std::vector<SortKey>& keys) {
    return csv(sorted(table, keys), {"name"});
  };
  CHECK(order({{"name"}}) == "name\nw1\nw2\nw3\nw10\n");
  CHECK(order({{"loss"}}) == "name\nw10\nw3\nw1\nw2\n");
  CHECK(order({{"loss", true}}) == "name\nw1\nw10\nw3\nw2\n");
  CHECK(order({{"loss"}, {"name"}}) == "name\nw3\nw10\nw1\nw2\n");
  CHECK(order({{"size"}}) == "name\nw1\nw2\nw10\nw3\n");
  CHECK(order({{"seed"}}) == "name\nw3\nw1\nw2\nw10\n");
}

TEST_CASE("an unknown column gets a suggestion") {
  const Table table = table_of({{"optimizer.lr", {0.1}}, {"test_loss", {0.1}}});
  CHECK_THROWS_WITH_AS(table.at("tset_loss"), Contains("did you mean 'test_loss'?"), SetupError);
  CHECK_THROWS_WITH(table.at("lr"), Contains("did you mean 'optimizer.lr'?"));
  CHECK_THROWS_WITH(table.at("zzz"), Contains("the columns are optimizer.lr, test_loss"));
}

TEST_CASE("the overview shows what tells jobs apart") {
  const Table jobs = jobs_of({{"epochs", {5L, 5L, 5L}},
                              {"dataset", {"a", "a", "b"}},
                              {"dataset.test.x", {"a.npy", "a.npy", "b.npy"}},
                              {"clip_grad_norm", {1.0, {}, {}}},
                              {"optimizer.momentum", {{}, {}, 0.9}},
                              {"seconds", {1.0, 2.0, 3.0}},
                              {"test_loss", {1.0, 1.0, 1.0}},
                              {"train_loss", {1.0, 1.0, 1.0}}});
  CHECK(overview(jobs).table.column_names() ==
        Texts{"name", "state", "clip_grad_norm", "dataset", "train_loss", "test_loss"});
  CHECK(overview(jobs, {"seconds"}).table.find("seconds") != nullptr);
}

TEST_CASE("the overview gives each error once") {
  const DisplayTable report = overview(jobs_of({{"id", {"a", "b", "c", "d", "e", "f"}},
                                                {"name", {"n", "n", "n", "n", "n", "n"}},
                                                {"error", {"no", "no", "", "no", "no", "bad"}}}));
  REQUIRE(report.notes.size() == 2);
  CHECK(report.notes[0].heading == "Error in n (a), n (b), n (d) and 1 more:");
  CHECK(report.notes[1].detail == "bad");
}

TEST_CASE("a pivot is in natural order, and says what it averaged and left out") {
  const Table jobs = jobs_of({{"weights", {"w10", "w2", "w2", "w2", {}}},
                              {"lr", {0.1, 0.1, 0.1, 1e-5, 1e-5}},
                              {"test_loss", {4.0, 1.0, 2.0, kNan, 8.0}}});
  const DisplayTable report = pivot(jobs, "weights", "lr", "test_loss");
  CHECK(csv(report.table) == "weights,1e-05,0.1\nw2,,1.5\nw10,,4\n,8,\n");
  REQUIRE(report.notes.size() == 3);
  CHECK(report.notes[1].heading == "Jobs that share a cell are averaged: up to 2 in one.");
  CHECK(report.notes[2].heading == "Left out for having no test_loss: 1 of 5 jobs.");
  CHECK_THROWS_WITH(pivot(jobs, "weights", "lr", "weights"), Contains("does not hold numbers"));
}

TEST_CASE("a pivot's headings never collide") {
  const Table jobs =
      jobs_of({{"name", {"a", "a"}}, {"dataset", {"name", {}}}, {"seconds", {1.0, 2.0}}});
  CHECK(csv(pivot(jobs, "name", "dataset", "seconds").table) ==
        "name,dataset=name,(none)\na,1,2\n");
}

TEST_CASE("the default metric is the most telling one that has values") {
  CHECK(default_metric(jobs_of({{"test_loss", {1.0}}, {"test_accuracy", {1.0}}})) ==
        "test_accuracy");
  CHECK(default_metric(jobs_of(
            {{"test_accuracy", {kNan}}, {"val_f1", {1.0}}, {"train_loss", {1.0}}})) == "val_f1");
  CHECK_THROWS_AS(default_metric(empty_job_table()), SetupError);
}

}  // namespace packrun::results::test
