#include "plugins/datasets/images/image_set.h"

#include <cstdlib>

#include "plugins/datasets/images/free_memory.h"
#include "tests/unit/formats/helpers.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {
namespace {

using namespace formats;
using namespace datasets;

std::string pixels_of(const std::string& file) {
  const Image image = decode_image(copy_bytes(file));
  return {reinterpret_cast<const char*>(image.pixels.get()),
          static_cast<size_t>(image.size.bytes())};
}

TEST_CASE("an image cut at any byte is refused, unless all of its pixels came before") {
  for (const char* name : {"plain.png", "grey16.png", "plain.jpg", "progressive.jpg", "cmyk.jpg"}) {
    const std::string file = sample(name);
    const std::string whole = pixels_of(file);
    size_t refused = 0;
    for (size_t size = 0; size < file.size(); ++size) {
      INFO(name, " cut to ", size);
      try {
        const std::string pixels = pixels_of(file.substr(0, size));
        REQUIRE(pixels == whole);
      } catch (const FormatError&) {
        ++refused;
      }
    }
    constexpr size_t kLongestTrailer = 12;
    CHECK(refused >= file.size() - kLongestTrailer);
  }
}

TEST_CASE("kept images are not read again, and the others are") {
  const ScratchFolder scratch;
  std::vector<std::string> files;
  for (const char* name : {"plain.png", "plain.jpg", "cmyk.jpg"}) {
    files.push_back(scratch.write(name, sample(name)));
  }
  // Two of these make a block.
  const ImageTransform padding{.crop = ImageSize{3000, 3000}};
  ::setenv("PACKRUN_DECODE_THREADS", "3", 1);
  const ImageSet whole(files, padding);
  ::setenv("PACKRUN_IMAGE_CACHE_MB", "1", 1);
  const ImageSet part(files, padding);
  ::unsetenv("PACKRUN_IMAGE_CACHE_MB");
  REQUIRE(whole.kept_count() == 3);
  REQUIRE(part.kept_count() == 2);

  const auto read = [](const ImageSet& images, const std::vector<int64_t>& samples) {
    std::string output(samples.size() * images.size().bytes(), '?');
    images.read(samples, reinterpret_cast<uint8_t*>(output.data()));
    return output;
  };
  std::filesystem::remove(files[1]);
  const std::string expected = read(whole, {2}) + read(whole, {1}) + read(whole, {2});
  CHECK((read(part, {2, 1, 2}) == expected));
  CHECK((read(whole, {1}) != read(whole, {2})));
  std::filesystem::remove(files[2]);
  CHECK((read(whole, {2, 1, 2}) == expected));
  CHECK_REFUSED(read(part, {2}), "cmyk.jpg: cannot read it");
}

TEST_CASE("free memory is that of the machine or of the tightest control group") {
  const ScratchFolder root;
  root.write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable: 750 kB\n");
  CHECK(free_memory_share(root.path()) == 0.75);

  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/job/memory.max", "800\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 300\nfile 450\nshmem 100\n");
  CHECK(free_memory_share(root.path()) == 0.5);

  root.write("proc/self/cgroup", "5:cpuset:/job\n4:memory:/old\n");
  root.write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "400\n");
  root.write("sys/fs/cgroup/memory/old/memory.stat", "rss 1\ntotal_rss 300\ntotal_cache 90\n");
  CHECK(free_memory_share(root.path()) == 0.25);
}

}  // namespace
}  // namespace packrun::test
