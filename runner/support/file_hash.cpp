#include "runner/support/file_hash.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "runner/support/files.h"
#include "runner/support/hash.h"

namespace packrun {
namespace {

constexpr size_t kPieceBytes = size_t{16} << 20;
constexpr size_t kHashBufferBytes = size_t{256} << 10;  // stays in the processor's cache
constexpr size_t kMostHashThreads = 8;
constexpr size_t kPiecesPerThread = 4;

struct FilePiece {
  size_t file = 0;
  size_t offset = 0;
  uLong crc = 0;
  uLong adler = 1;
};

/// Two unrelated sums, since data that carries its own CRC can cancel a change out of that one.
void sum_piece(const std::filesystem::path& path, FilePiece& piece, std::vector<Bytef>& buffer) {
  const FileDescriptor file = open_file(path, O_RDONLY);
  for (size_t done = 0; done < kPieceBytes;) {
    const ssize_t count =
        ::pread(file.get(), buffer.data(), std::min(buffer.size(), kPieceBytes - done),
                static_cast<off_t>(piece.offset + done));
    if (count == 0) {
      return;
    }
    if (count > 0) {
      piece.crc = crc32_z(piece.crc, buffer.data(), static_cast<size_t>(count));
      piece.adler = adler32_z(piece.adler, buffer.data(), static_cast<size_t>(count));
      done += static_cast<size_t>(count);
    } else if (errno != EINTR) {
      throw_errno("cannot read " + path.string());
    }
  }
}

}  // namespace

std::string hash_file(const std::filesystem::path& file) {
  return hash_files({file}).front();
}

std::vector<std::string> hash_files(const std::vector<std::filesystem::path>& files) {
  std::vector<std::string> hashes(files.size());
  std::vector<FilePiece> pieces;
  for (size_t file = 0; file < files.size(); ++file) {
    const size_t size = std::filesystem::file_size(files[file]);
    hashes[file] = std::to_string(size);
    for (size_t offset = 0; offset < size; offset += kPieceBytes) {
      pieces.push_back({file, offset});
    }
  }
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    std::vector<Bytef> buffer(kHashBufferBytes);
    for (size_t index = next++; index < pieces.size(); index = next++) {
      sum_piece(files[pieces[index].file], pieces[index], buffer);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(kMostHashThreads, pieces.size() / kPiecesPerThread)) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) {
    helper.get();
  }
  for (const FilePiece& piece : pieces) {
    hashes[piece.file] += fmt::format(" {:08x}{:08x}", piece.crc, piece.adler);
  }
  std::ranges::transform(hashes, hashes.begin(), stable_hash);
  return hashes;
}

}  // namespace packrun
