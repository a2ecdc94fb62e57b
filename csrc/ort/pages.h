// Giving back the memory of a weight that onnxruntime has mapped from a file, and that a kernel has since copied.
#pragma once

#include <cstddef>

namespace ortnorm::ort {

// Unmaps the whole pages of a range, if a file holds them all. Its contents stay, since a later read maps them anew.
// Any other memory is left alone.
void release_file_pages(const void* data, std::size_t bytes);

}  // namespace ortnorm::ort
