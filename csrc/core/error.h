// Errors for bad input. Every message reads "op: what it is, the rule".
#pragma once

#include <sstream>
#include <stdexcept>

namespace ortnorm {

struct InvalidArgument : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct InvalidType : InvalidArgument {
  using InvalidArgument::InvalidArgument;
};

template <class Error = InvalidArgument, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const char* op, const Parts&... parts) {
  std::ostringstream message;
  message << op << ": ";
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace ortnorm
