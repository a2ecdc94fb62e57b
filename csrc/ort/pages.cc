#include "ort/pages.h"

#ifdef __linux__
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ortnorm::ort {
namespace {

constexpr std::size_t kLeastBytes = std::size_t{1} << 16;  // less is not worth the system calls

// Linux's pagemap has a word for each page. This bit is set for a page of a file or of shared memory, and clear for a
// private one, even if it began as a copy of a file's. MADV_DONTNEED would lose the contents of those.
constexpr std::uint64_t kIsFilePage = std::uint64_t{1} << 61;

bool are_file_pages(std::size_t first, std::size_t count) {
  std::vector<std::uint64_t> words(count);
  const std::size_t bytes = count * sizeof(std::uint64_t);
  const int file = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t got = pread(file, words.data(), bytes, static_cast<off_t>(first * sizeof(std::uint64_t)));
  close(file);
  return got == static_cast<ssize_t>(bytes) &&
         std::all_of(words.begin(), words.end(), [](std::uint64_t word) { return (word & kIsFilePage) != 0; });
}

}  // namespace

void release_file_pages(const void* data, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (bytes < std::max(kLeastBytes, 2 * page)) return;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const std::size_t skipped = (page - address % page) % page;
  const std::size_t count = (bytes - skipped) / page;
  if (are_file_pages((address + skipped) / page, count)) {
    madvise(const_cast<char*>(static_cast<const char*>(data)) + skipped, count * page, MADV_DONTNEED);
  }
}

}  // namespace ortnorm::ort
#else
void ortnorm::ort::release_file_pages(const void* /*data*/, std::size_t /*bytes*/) {}
#endif
