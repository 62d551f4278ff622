// libFuzzer targets for the parsers that we wrote. `--target=NAME` chooses one; libFuzzer ignores that flag.
// Any input may be refused with a `moraine::error`. Any other exception is a finding.
#include <boost/json/parse.hpp>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <string_view>

#include "moraine/chat/syntax/list.hpp"
#include "moraine/convert/detail/safetensors.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/text/chat_template.hpp"
#include "moraine/text/tokenizer.hpp"
#include "text/parsed_output.hpp"

namespace moraine::detail {
namespace {

template <class Action>
void may_refuse(Action action) {
  try {
    action();
  } catch (const error&) {
    return;
  }
}

/// Reads the input from a file in the working folder, as it is and then followed by a hole for its tensors.
template <class Read>
void with_file(const char* name, std::string_view bytes, Read read) {
  std::ofstream(name, std::ios::binary).write(bytes.data(), std::ssize(bytes));
  may_refuse(read);
  std::filesystem::resize_file(name, 64 * mib);
  may_refuse(read);
}

void fuzz_gguf(std::string_view bytes) {
  with_file("model.gguf", bytes, [] {
    const gguf::model file("model.gguf");
    for (const gguf::tensor& tensor : file.tensors()) {
      std::byte last{};
      file.read(tensor, tensor.bytes - 1, {&last, 1});
    }
    const tokenizer vocabulary(file.meta());
    vocabulary.decode(vocabulary.encode("<|im_start|>It's 12 o'clock, é\xFF"));
  });
}

void fuzz_safetensors(std::string_view bytes) {
  with_file("model.safetensors", bytes, [] {
    convert::safetensors weights(".");
    std::array<float, 6> values{};
    weights.take("weight", {2, 3}).read(0, values);
    weights.check_all_taken();
  });
}

void fuzz_jinja(std::string_view bytes) {
  static const auto chat =
      boost::json::parse(R"([[{"role": "system", "content": "S"}, {"role": "user", "content": " é"},
      {"role": "assistant", "content": "", "reasoning_content": "R", "tool_calls": [{"function": {"name": "f",
       "arguments": {"a": [1, 2.5, null], "b": "x"}}}]}, {"role": "tool", "content": "7"}],
      [{"type": "function", "function": {"name": "f", "parameters": {}}}]])");
  may_refuse([&] {
    chat_template(bytes, {"<s>", "</s>"}).render(chat.at(0).as_array(), {.tools = &chat.at(1).as_array(), .now = 0});
  });
}

/// The first byte chooses the settings. The rest must parse the same in one piece and byte by byte.
void fuzz_calls(std::string_view bytes) {
  if (bytes.empty()) return;
  const auto choice = static_cast<unsigned char>(bytes[0]);
  bytes.remove_prefix(1);
  const auto parse = [&](const std::vector<std::size_t>& cuts) {
    output_parser parser({.syntax = &syntax::all[(choice >> 5) % syntax::all.size()](),
                          .setting = {{static_cast<reply_phase>(choice % 3)}, test::example_tools()},
                          .stop_strings = {(choice & 8) != 0 ? "END" : ""},
                          .max_calls = (choice & 16) != 0 ? std::optional(2) : std::nullopt});
    return test::parse_output(parser, bytes, cuts, (choice & 4) != 0).shown();
  };
  std::vector<std::size_t> everywhere(bytes.size());
  std::iota(everywhere.begin(), everywhere.end(), 0);
  test::parsed_output::require(parse({}) == parse(everywhere), "cuts change nothing");
}

void (*chosen)(std::string_view) = nullptr;

}  // namespace
}  // namespace moraine::detail

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace moraine::detail;
  const std::map<std::string_view, decltype(chosen)> targets{{"--target=gguf", fuzz_gguf},
                                                             {"--target=safetensors", fuzz_safetensors},
                                                             {"--target=jinja", fuzz_jinja},
                                                             {"--target=calls", fuzz_calls}};
  chosen = targets.at(*count > 1 ? (*arguments)[1] : "");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  moraine::detail::chosen({data, size});
  return 0;
}
