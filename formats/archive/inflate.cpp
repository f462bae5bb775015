#include "formats/archive/inflate.h"

#define ZLIB_CONST
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "formats/mapped_file.h"

namespace packrun::formats {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr int kGzipWindowBits = MAX_WBITS + 16;
constexpr size_t kChunkBytes = size_t{64} << 10U;

void require_unpacked(bool succeeded) {
  if (!succeeded) {
    const std::string cause = std::generic_category().message(errno);
    throw FormatError(fmt::format(
        "cannot unpack it in {}: {}. Set TMPDIR to a folder with room, or save it uncompressed",
        Spool::folder(), cause));
  }
}

}  // namespace

std::string Spool::folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

void Spool::append(const char* bytes, size_t count) {
  size_ += count;
  if (size_ <= max_in_memory_) {
    memory_.insert(memory_.end(), bytes, bytes + count);
    return;
  }
  if (!file_) {
    move_to_file();
  }
  write(bytes, count);
}

Bytes Spool::finish() && {
  if (file_) {
    require_unpacked(std::fflush(file_.get()) == 0);
    return map_file(fmt::format("/proc/self/fd/{}", ::fileno(file_.get())));
  }
  const auto owner = std::make_shared<std::vector<char>>(std::move(memory_));
  return {reinterpret_cast<const std::byte*>(owner->data()), size_, owner};
}

void Spool::move_to_file() {
  std::string name = folder() + "/packrun-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  require_unpacked(descriptor >= 0);
  ::unlink(name.c_str());
  file_.reset(::fdopen(descriptor, "w"));
  require_unpacked(file_ != nullptr);
  write(memory_.data(), memory_.size());
  memory_ = std::vector<char>();
}

void Spool::write(const char* bytes, size_t count) {
  require_unpacked(count == 0 || std::fwrite(bytes, 1, count, file_.get()) == count);
}

Bytes inflate_bytes(const Bytes& compressed, Compression compression, size_t limit,
                    size_t max_in_memory) {
  z_stream stream{};
  const bool is_gzip = compression == Compression::gzip;
  if (inflateInit2(&stream, is_gzip ? kGzipWindowBits : -MAX_WBITS) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);

  Spool output(max_in_memory);
  std::vector<char> chunk(std::min(kChunkBytes, limit));
  std::string_view input = compressed.text();
  size_t released = 0;
  while (output.size() < limit) {
    if (compressed.size - input.size() > released + kReleasePagesEvery) {
      released += kReleasePagesEvery;
      release_pages(compressed);
    }
    const auto offered = static_cast<uInt>(std::min(input.size(), kChunkBytes));
    const auto room = static_cast<uInt>(std::min(limit - output.size(), kChunkBytes));
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = room;
    const int status = ::inflate(&stream, Z_NO_FLUSH);
    input.remove_prefix(offered - stream.avail_in);
    output.append(chunk.data(), room - stream.avail_out);

    if (status == Z_STREAM_END) {
      // bgzip and `cat a.gz b.gz` write several members.
      if (!is_gzip || !input.starts_with(kGzipMagic)) {
        break;
      }
      inflateReset(&stream);
    } else if (status == Z_BUF_ERROR) {
      throw FormatError("the compressed data is cut short");
    } else if (status != Z_OK) {
      throw FormatError(fmt::format("the compressed data is damaged ({})",
                                    stream.msg != nullptr ? stream.msg : zError(status)));
    }
  }
  release_pages(compressed);
  return std::move(output).finish();
}

Bytes content_of(const Bytes& file, size_t limit) {
  return file.text().starts_with(kGzipMagic) ? inflate_bytes(file, Compression::gzip, limit)
                                             : file.slice(0, std::min(limit, file.size));
}

}  // namespace packrun::formats
