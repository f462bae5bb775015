#include "tests/unit/manifest/project.h"

namespace packrun::test {
namespace {

std::string with_slurm(const std::string& keys) {
  return "slurm: {" + keys + "}\n" + with_job("");
}

}  // namespace

TEST_CASE_FIXTURE(Project, "the slurm block gives sbatch's options as they were written") {
  const Manifest manifest =
      load(with_slurm("time: 04:00:00, cpus_per_task: 08, partition: [a, b], exclusive: true, "
                      "hold: false, account: 0123, requeue: no, qos: null, x-note: 1, --mem: 1.5G, "
                      "--container-image: a#b"));
  CHECK(printed(manifest) == "");
  CHECK(manifest.slurm == SbatchOptions{{"time", "04:00:00"},
                                        {"cpus-per-task", "8"},
                                        {"partition", "a,b"},
                                        {"exclusive", ""},
                                        {"account", "0123"},
                                        {"no-requeue", ""},
                                        {"mem", "1.5G"},
                                        {"container-image", "a#b"}});
  CHECK(manifest.jobs.at(0).id == job("").id);
}

TEST_CASE_FIXTURE(Project, "a time may have units") {
  CHECK(load(with_slurm("time: 4h")).slurm.at("time") == "04:00:00");
  CHECK(load(with_slurm("time: 2d 30m")).slurm.at("time") == "48:30:00");
  CHECK(load(with_slurm("time: 90")).slurm.at("time") == "90");
  refuses(with_slurm("time: 1.5"), {"slurm.time"});
}

TEST_CASE_FIXTURE(Project, "mistakes in the slurm block") {
  refuses(with_slurm("partiton: gpu"), {":1:", "slurm.partiton", "'partition'"});
  refuses(with_slurm("container-image: x"), {"write --container-image"});
  refuses(with_slurm("N: 2"), {"long names"});
  refuses(with_slurm("'--a b': 2"), {"long names"});
  refuses(with_slurm("time: soon"), {"slurm.time", "04:00:00"});
  refuses(with_slurm("ntasks: 0"), {"at least 1"});
  refuses(with_slurm("hold: 3"), {"true or false"});
  refuses(with_slurm("signal: B:TERM@60"), {"USR1"});
  refuses(with_slurm("array: 0-9"), {"the same jobs"});
  refuses(with_slurm("--wrap: ls"), {"cannot be used"});
  refuses(with_slurm("job-name: a, job_name: b"), {"slurm.job-name", "twice"});
  refuses("slurm: --gpus=1\n" + with_job(""), {"a mapping"});
}

TEST_CASE_FIXTURE(Project, "only the user's own % in a log's path is a pattern") {
  const Manifest manifest = load_file(folder.write("5%j/m.yaml", with_slurm("output: 'a/%j.out'")));
  const std::string& pattern = manifest.slurm.at("output");
  CHECK(pattern == folder.path() / "5%%j/a/%j.out");
  CHECK(sbatch_folder_of(pattern) == (folder.path() / "5%j/a/").string());
  CHECK(!sbatch_folder_of("/logs/%j/out"));
}

TEST_CASE("Slurm's forms of a time") {
  CHECK(sbatch_seconds("90") == 5400);
  CHECK(sbatch_seconds("2:30") == 150);
  CHECK(sbatch_seconds("01:02:03") == 3723);
  CHECK(sbatch_seconds("1-2") == 93600);
  CHECK(sbatch_seconds("1-2:3") == 93780);
  CHECK(sbatch_seconds("1-2:3:4") == 93784);
  CHECK(sbatch_seconds("unlimited") == 0);
  for (const char* wrong : {"", "4h", "1:", "-1", "1:2:3:4", "1.5", "99999999999"}) {
    CHECK_MESSAGE(!sbatch_seconds(wrong), std::string(wrong));
  }
}

}  // namespace packrun::test
