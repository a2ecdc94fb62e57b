#include "ops/norm_conv/config.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "core/choice.h"
#include "ops/activation_rule.h"
#include "ops/precision.h"

namespace ortnorm {
namespace {

// In the order of PadMode's enumerators.
constexpr const char* kPadModes[] = {"constant", "reflect", "edge", "wrap"};

template <std::int64_t kLeast, std::size_t kPerAxis = 1>
AttributeValue for_each_axis(const Given& given) {
  const Integers& list = given.integers();
  if (list.size() % kPerAxis != 0 || list.size() > kPerAxis * kMaxSpatialAxes) {
    given.refuse("it must have ", kPerAxis == 1 ? "one entry" : "two entries", " for each of 1 to 3 spatial axes");
  }
  if (*std::min_element(list.begin(), list.end()) < kLeast) given.refuse("each entry must be at least ", kLeast);
  return list;
}

// Copies `axes` entries into one member of the last windows.
void spread(ConvConfig& config, const Given& given, std::int64_t Window::* member, int axes, int first = 0) {
  if (config.listed_axes != 0 && config.listed_axes != axes) {
    given.refuse("it must be for as many spatial axes as ", config.listed_by, ", ", config.listed_axes);
  }
  config.listed_axes = axes;
  config.listed_by = given.name;
  for (int axis = 0; axis < axes; ++axis) {
    config.windows[kMaxSpatialAxes - axes + axis].*member = given.integers()[first + axis];
  }
}

void assign(ConvConfig& config, const Given& given) {
  const std::string_view name = given.name;
  const auto length = [&] { return static_cast<int>(given.integers().size()); };
  if (name == "output_activation") config.output_activation = activation_named(given.value);
  if (name == "output_alpha") config.output_alpha = given.real();
  if (name == "pad_mode") config.pad_mode = Choice<kPadModes>::value<PadMode>(given.value);
  if (name == "transposed") config.transposed = given.integer() != 0;
  if (name == "group") config.groups = given.integer();
  if (name == "pads") spread(config, given, &Window::before, length() / 2);
  if (name == "pads") spread(config, given, &Window::after, length() / 2, length() / 2);
  if (name == "strides") spread(config, given, &Window::stride, length());
  if (name == "dilations") spread(config, given, &Window::dilation, length());
  if (name == "upsample") spread(config, given, &Window::upsample, length());
  if (name == "output_padding") spread(config, given, &Window::output_padding, length());
}

void check_transposition(const ConvConfig& config) {
  const char* op = config.op();
  if (config.transposed && config.pad_mode != PadMode::kConstant) {
    fail(op, "pad_mode is '", kPadModes[static_cast<int>(config.pad_mode)],
         "', but with transposed it must be constant");
  }
  if (config.transposed && config.groups != 1)
    fail(op, "group is ", config.groups, ", but with transposed it must be 1");
  for (const Window& window : config.windows) {
    if (!config.transposed) {
      if (window.output_padding == 0) continue;
      fail(op, "output_padding has an entry of ", window.output_padding, ", but without transposed each must be 0");
    }
    if (window.upsample != 1)
      fail(op, "upsample has an entry of ", window.upsample, ", but with transposed each must be 1");
    if (window.dilation != 1)
      fail(op, "dilations has an entry of ", window.dilation, ", but with transposed each must be 1");
    if (window.output_padding >= window.stride) {
      fail(op, "output_padding has an entry of ", window.output_padding, ", but it must be below the stride, ",
           window.stride);
    }
  }
}

}  // namespace

std::vector<Attribute> conv_attributes() {
  const Rule positive{AttributeType::kInts, for_each_axis<1>};
  return {{"activation", kActivationRule, std::string("none")},
          {"alpha", kAnyReal, 0.01},
          {"output_activation", kActivationRule, std::string("none")},
          {"output_alpha", kAnyReal, 0.01},
          {"pads", {AttributeType::kInts, for_each_axis<0, 2>}},
          Choice<kPadModes>::attribute("pad_mode"),
          {"strides", positive},
          {"dilations", positive},
          {"upsample", positive},
          {"group", kPositiveInteger, std::int64_t{1}},
          {"transposed", kFlag, std::int64_t{0}},
          {"output_padding", {AttributeType::kInts, for_each_axis<0>}},
          precision_attribute()};
}

ConvConfig configure_conv(const Node& node) {
  ConvConfig config;
  config.norm = configure_norm(node);
  config.may_round = may_round(node);
  for (const Attribute& attribute : node.schema.attributes) {
    if (const auto value = attribute.read(config.op(), node.attributes)) {
      assign(config, {config.op(), attribute.name, *value});
    }
  }
  check_transposition(config);
  return config;
}

}  // namespace ortnorm
